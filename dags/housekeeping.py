"""### Verify releases, and remove old intermediate files

For each store that a corpus file uses, `tidy` checks every release against its manifest, and then removes
intermediate files by age. It never removes a release, a release's quarantined records, a source, or what an
unfinished run needs. An unchanged corpus still downloads nothing afterwards. `shardmill gc` does the same by hand.

`housekeeping` runs only when you trigger it. `housekeeping_weekly` cannot be triggered, and starts paused. Once
unpaused, it removes files on Sundays at 04:00 UTC, with the form's defaults.

| To | **Trigger** `housekeeping` with |
|---|---|
| see what would be removed | **Dry run**, and read `tidy`'s log. |
| free all the space that can be freed | **Older than** `0`. A run with new settings then starts from its download. |
| avoid reading a large store | **Read every byte** off. |

### Troubleshooting

| You see | Cause | Fix |
|---|---|---|
| `list_stores` skipped | The run started over an hour late, as after a pause. | Trigger `housekeeping`, if needed. |
| `tidy` skipped | No run has used that store yet. | None needed. |
| `tidy` failed: is corrupt | The log names the release and its files. | Delete those files, and run the corpus again. |
| `tidy` failed: Azure, S3 | The connection may not list, read or delete. | Fix what the task log names, and trigger. |
| little was freed | A failed run's files stay for 7 days; releases share files. | See the log's last lines. |
"""

from typing import Any

from airflow.sdk import DAG, CronTriggerTimetable

from shardmill_airflow.operators.housekeeping import CleanStoreOperator, ListStoresOperator, make_housekeeping_form
from shardmill_airflow.policy import get_dag_defaults, get_task_limits


def create_housekeeping_dag(dag_id: str, **options: Any) -> DAG:
    with DAG(dag_id, params=make_housekeeping_form(), doc_md=__doc__, **options, **get_dag_defaults()) as dag:
        stores = ListStoresOperator(task_id="list_stores")
        clean = CleanStoreOperator.partial(
            task_id="tidy", map_index_template="{{ task.store }}", **get_task_limits("compute")
        )
        clean.expand_kwargs(stores.output)
    return dag


# The trigger form unpauses its DAG by default, so the DAG that has a schedule accepts no trigger.
manual_dag = create_housekeeping_dag("housekeeping", schedule=None)
weekly_dag = create_housekeeping_dag(
    "housekeeping_weekly",
    schedule=CronTriggerTimetable("0 4 * * 0", timezone="UTC"),
    allowed_run_types="scheduled",
    max_active_runs=1,
)
