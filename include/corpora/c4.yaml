# C4's English subset. Its .json.gz files are JSON lines.
name: c4
source:
  uri:
    train: hf://datasets/allenai/c4/en/c4-train.*.json.gz
    validation: hf://datasets/allenai/c4/en/c4-validation.*.json.gz
  max_bytes: 400GB
schema:
  fields:
    timestamp: string
    url: string
tokenize:
  tokenizer: openai-community/gpt2
