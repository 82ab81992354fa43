# One release per Common Crawl dump: shardmill run fineweb-edu.yaml --partition CC-MAIN-2024-10
name: fineweb-edu
source:
  uri: hf://datasets/HuggingFaceFW/fineweb-edu/data/{partition}/*.parquet
  max_bytes: 200GB
schema:
  fields:
    id: string
    dump: string
    url: string
    date: string?
    file_path: string
    language: string
    language_score: float
    token_count: int
    score: float
    int_score: int
  expectations:
    - {type: expect_column_values_to_be_between, column: language_score, min_value: 0, max_value: 1.01}
tokenize:
  tokenizer: openai-community/gpt2
# A dump is published up to a year after the week in its name; 78 weeks leave half a year of margin.
schedule: {cron: "0 3 * * 1", partition: "CC-MAIN-%G-%V", lookback: 78}
