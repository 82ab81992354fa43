"""`selection.py prepare|select STORE`: validates a corpus of 50 million tiny documents, or selects from it."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.config.corpus import Corpus
from shardmill.pipeline.planning import create_plan, start_plan
from shardmill.pipeline.runner import StageRunner
from shardmill.storage.credentials import Credentials

SHARD_COUNT, SHARD_ROWS, GROUP_COUNT, SUBSET_SIZE = 25, 2_000_000, 22, 10_000_000
GROUP_NAMES = pa.array([f"Group number {index}" for index in range(GROUP_COUNT)])


def main(action: str, store: Path) -> None:
    (store / "raw").mkdir(parents=True, exist_ok=True)
    for shard in range(SHARD_COUNT):
        if not (path := store / f"raw/{shard:02}.parquet").exists():
            rng = np.random.default_rng(shard)
            texts = pa.array(rng.integers(0, 4 * SHARD_COUNT * SHARD_ROWS, SHARD_ROWS)).cast(pa.string())
            groups = GROUP_NAMES.take(rng.zipf(1.5, SHARD_ROWS) % GROUP_COUNT)
            pq.write_table(pa.table({"text": texts, "set": groups}), path)
    settings = {
        "name": "ledgers",
        "source": str(store / "raw"),
        "schema": {"fields": {"set": "string"}},
        "dedup": "exact",
        "subset": {"method": "stratified", "by": "set", "documents": SUBSET_SIZE},
        "store": str(store),
    }
    context = create_plan(Corpus.model_validate(settings), store, None, Credentials())
    start_plan(context)
    selection = StageRunner(context, "benchmark").run_task("validate" if action == "prepare" else "select")
    if action == "prepare":
        return
    selected_count = sum(shard.document_count for shard in selection.items)
    rows = f"{selected_count:,} of {SHARD_COUNT * SHARD_ROWS:,} rows"
    print(f"{rows}, in {GROUP_COUNT} strata, after {selection.duplicate_count:,} duplicates")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
