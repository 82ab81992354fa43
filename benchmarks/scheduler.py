"""What Airflow adds to a 1 MB corpus, in `shardmill run` and under the scheduler of `shardmill up`."""

import shutil
from datetime import datetime

from benchmarks.commands import COMMAND, OUTPUT, STORE, measure_run, write_corpus_file
from benchmarks.timing import measure_command, print_table
from shardmill.storage.scratch import create_scratch_directory
from tests.ui.client import AirflowClient, run_up_command, wait_for

INPUT_NAME, DAG_ID = "megabyte", "shardmill_bench"


def measure_dag_run(client: AirflowClient) -> list[str]:
    """Return the seconds, and the number of tasks that were executed."""
    run = client.run_dag(DAG_ID)
    if run["state"] != "success":
        raise SystemExit(f"{DAG_ID}: the run's state is {run['state']}.")
    duration = datetime.fromisoformat(run["end_date"]) - datetime.fromisoformat(run["start_date"])
    return [f"{duration.total_seconds():.2f}", str(sum(bool(task["pid"]) for task in run["tasks"].values()))]


def main() -> None:
    rows, corpus_file = [], write_corpus_file(INPUT_NAME)
    for options in (("--direct",), ()):
        title = " ".join(["shardmill run", *options])
        rows.append([title, f"{measure_run(INPUT_NAME, options=options).seconds:.2f}", ""])
        rerun = measure_command([COMMAND, "run", corpus_file, *options], OUTPUT)
        rows.append([f"{title}, with nothing to do", f"{rerun.seconds:.2f}", ""])
    with (
        create_scratch_directory() as directory,
        run_up_command(directory, SHARDMILL_CORPORA=str(corpus_file)) as (_, client),
    ):
        wait_for(lambda: client.http.get(f"/api/v2/dags/{DAG_ID}").is_success, "the DAG")
        for title in ("the server's first run", "a later run"):
            shutil.rmtree(STORE)
            rows.append([f"shardmill up, {title}", *measure_dag_run(client)])
        rows.append(["shardmill up, with nothing to do", *measure_dag_run(client)])
    print_table("a 1 MB corpus", ["seconds", "task processes"], rows)


if __name__ == "__main__":
    main()
