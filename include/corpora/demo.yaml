# The Python standard library's source code, in The Pile's format. Only the tokenizer is downloaded.
name: demo
source:
  uri: demo://stdlib
  max_bytes: 100MB
schema:
  fields:
    meta:
      pile_set_name: string
  expectations:
    - {type: expect_column_values_to_be_between, column: text_bytes, min_value: 20, mostly: 0.9}
steps:
  - normalize
  - gopher_quality: {max_hash_ratio: null, min_alphabetic_token_fraction: 0.4} # the defaults suit prose
  - redact
dedup: exact
splits: {validation: 5%}
tokenize:
  tokenizer: openai-community/gpt2
