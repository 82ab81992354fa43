"""The corpora for the web UI's tests. The sources and the default store are on Azurite."""

from datetime import UTC, datetime

import yaml

from tests.support.data import PILE_FIELDS, compress_zstd, encode_jsonl, get_tokenizer_directory, make_pile_records

DUMPS = ["CC-MAIN-2024-10", "CC-MAIN-2024-12"]
STORE = "az://datasets/shardmill"
YEAR = datetime.now(UTC).year
TRAINING_DAG = """
from airflow.sdk import DAG, Asset
from airflow.providers.standard.operators.empty import EmptyOperator

with DAG("train", schedule=[Asset("shardmill://news")], is_paused_upon_creation=False):
    EmptyOperator(task_id="train")
"""


def write_corpora(directory, raw_container):
    def upload_shard(name, lines):
        raw_container.upload_blob(name, compress_zstd(lines) if name.endswith(".zst") else lines)

    for index in range(3):
        records = make_pile_records(4000, index, max_words=200)
        lines = encode_jsonl([{**record, "filter_reason": "short"} for record in records] if index == 2 else records)
        duplicates, truncated_lines = encode_jsonl(records[:40]), b'{"text": "cut of\n' * (index + 1)
        upload_shard(f"pile/{index:02}.jsonl.zst", lines + duplicates + truncated_lines)
    upload_shard("forum/0.jsonl", encode_jsonl(make_pile_records(200)))
    for index, partition in enumerate(DUMPS):
        records = make_pile_records(2500 + 613 * index, index, max_words=200)
        upload_shard(f"web/{partition}/000.jsonl.zst", encode_jsonl(records))
    for year in (YEAR, YEAR - 1, YEAR - 3):
        upload_shard(f"news/{year}/000.jsonl.zst", encode_jsonl(make_pile_records(900, year)))

    for day, seeds in {"2024-01": [1], "2024-02": [1, 2]}.items():
        records = [record for seed in seeds for record in make_pile_records(50, seed)]
        upload_shard(f"crawl/{day}/000.jsonl", encode_jsonl(records))

    tokenized = {"schema": PILE_FIELDS, "tokenize": get_tokenizer_directory()}
    corpora = {
        "pile": {"source": "az://raw/pile/*.jsonl.zst", "dedup": "exact", **tokenized},
        "web": {
            "source": "az://raw/web/{partition}/*.jsonl.zst",
            "schedule": {"cron": "0 3 * * 1", "partition": "CC-MAIN-%G-%V"},
            "conn_id": "created_in_the_ui",
            **tokenized,
        },
        "news": {
            "source": "az://raw/news/{partition}",
            "schedule": {"cron": "* * * * *", "partition": "%Y", "lookback": 2},
        },
        "crawl": {
            "source": "az://raw/crawl/{partition}",
            "schedule": {"cron": "0 0 1,2 1 *", "partition": "%Y-%d"},
            "dedup": {"method": "exact", "against": "earlier"},
        },
        "mixed": {
            "mix": {"tokens": "20k", "sources": {"news": {"release": f"{STORE}/releases/news/*", "weight": 1}}},
            "tokenize": get_tokenizer_directory(),
            "schedule": "on_update",
        },
        # Its source directory does not exist.
        "books": {"source": "az://raw/books/{partition}", "schedule": {"cron": "@yearly", "partition": "%Y"}},
        "forum": {"source": "az://raw/forum", "schema": PILE_FIELDS, "store": "../store"},
        "broken": {"sorce": "az://raw/pile"},
    }
    (directory / "corpora").mkdir()
    for name, settings in corpora.items():
        (directory / f"corpora/{name}.yaml").write_text(yaml.safe_dump({"name": name, **settings}))
    (directory / "user_dags").mkdir()
    (directory / "user_dags/train.py").write_text(TRAINING_DAG)
