"""Parses a directory of DAG files as Airflow does, and prints the result as JSON."""

import json
import sys
import time

from airflow.dag_processing.dagbag import DagBag
from airflow.plugins_manager import get_plugin_info

network_calls = []


def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        network_calls.append(f"{event}{arguments}")
        raise OSError("no network while parsing")


def describe_task(task):
    settings = ("owner", "retries", "execution_timeout", "pool", "max_active_tis_per_dag")
    return {name: getattr(task, name) for name in settings}


sys.addaudithook(block_network)
initial_modules, start_time = set(sys.modules), time.perf_counter()
bag = DagBag(sys.argv[1])
description = {
    "seconds": round(time.perf_counter() - start_time, 2),
    "plugins": [plugin["name"] for plugin in get_plugin_info()],
    "imported_modules": sorted(set(sys.modules) - initial_modules),
    "network_calls": network_calls,
    "errors": bag.import_errors,
    "dags": {
        dag.dag_id: {
            "doc": dag.doc_md,
            "tags": sorted(dag.tags),
            "catchup": dag.catchup,
            "is_paused": dag.is_paused_upon_creation,
            "form": {name: dag.params.get_param(name).dump() for name in dag.params},
            "tasks": {task.task_id: describe_task(task) for task in dag.tasks},
        }
        for dag in bag.dags.values()
    },
}
print(json.dumps(description, default=str))
