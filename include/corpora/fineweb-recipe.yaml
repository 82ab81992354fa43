# FineWeb's filters, in its order and with its thresholds. Copy this file, and point `source` at your own crawl.
# As it is, it reads four shards of C4's unfiltered English pages.
name: fineweb-recipe
source:
  uri: hf://datasets/allenai/c4/en.noclean/c4-train.*.json.gz
  max_files: 4
  max_bytes: 10GB
schema:
  fields:
    url: string
    timestamp: string?
steps:
  # - blocklist: {field: url, domains: blocked.txt}   # FineWeb starts with a list of adult sites
  - language: {keep: [en], min_score: 0.65}
  - gopher_repetition
  - gopher_quality
  - c4: {terminal_punctuation: false}
  - fineweb
  - redact: [email, ip]
dedup: {method: minhash, threshold: 0.75} # within each dump, as FineWeb does
tokenize:
  tokenizer: openai-community/gpt2
