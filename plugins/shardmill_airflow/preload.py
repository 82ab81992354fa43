"""Imports what tasks need. A worker that imports this module before it forks saves each task seconds of imports.

It must start no thread and open no connection, since neither survives a fork.
"""

import gc
from importlib import import_module

from shardmill.pipeline.graph import STAGES

MODULES = (
    "airflow.executors.local_executor",
    "airflow.sdk.execution_time.task_runner",
    "shardmill_plugin",
    "shardmill_airflow.hooks",
    "shardmill_airflow.operators.graph",
    "shardmill_airflow.operators.lookback",
    "shardmill.pipeline.direct",
    "shardmill.tokenization.encoder",
    *(f"shardmill.stages.{stage.module or stage.name}" for stage in STAGES),
    # The engine imports these on first use, and pyarrow imports pandas.
    "duckdb",
    "huggingface_hub.file_download",
    "huggingface_hub.hf_api",
    "pandas",
    "pyarrow.dataset",
    "tokenizers",
)

for name in MODULES:
    import_module(name)
# Otherwise a task's first collection traverses these objects, and copies the memory pages that hold them.
gc.freeze()
