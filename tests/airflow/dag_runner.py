"""Runs DAGs as `airflow dags test` does, but in one process, since importing Airflow takes most of a small run.

Each line of stdin is a JSON request. Each line of stdout is a run's final state. Airflow's output goes to stderr.
"""

import json
import os
import sys
from unittest.mock import patch

responses = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

from airflow.dag_processing.dagbag import DagBag  # noqa: E402 (it logs to stdout on import)

for line in sys.stdin:
    request = json.loads(line)
    with patch.dict(os.environ, request["env"]):
        run = DagBag().dags[request["dag_id"]].test(run_conf=request["conf"])
    sys.stdout.flush()
    print(run.state, file=responses, flush=True)
