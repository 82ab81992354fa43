"""### Build a release

Each run builds one partition of the corpus: checked, tokenized and versioned. It reuses all finished work, and
ends at once if the release already exists. `publish` links to the report, and the **Releases** tab lists them all.
A run's partition and result are in the **Conf** column of **Runs**. Its note adds the counts, or the reason.

| To | Do |
|---|---|
| build it now | **Trigger**. Name a partition, or leave it empty for the schedule's latest. |
| try it on less data | **Trigger** with a file limit, subset size or seed. A trial leaves `LATEST` alone. |
| follow its schedule | Unpause the DAG. Each run also starts one for every new or changed partition in `lookback`. |
| build past partitions | **Trigger**, **Backfill**, and give the dates. Partitions that do not exist are skipped. |
| pick up older changes | Backfill again, with **All Runs**. Unchanged partitions download and build nothing. |
| rebuild a mixture with its sources | Set `schedule: on_update`, and unpause the DAG. |
| train on each release | Schedule your DAG on `Asset("shardmill://NAME")`. It gets an event when `LATEST` changes. |

On a paused DAG, the trigger form preselects **Unpause**, even for a trial. That also starts the schedule, whose runs
build whole partitions. To run only what you trigger, choose **Drain**.

### Troubleshooting

Lost workers and failures of a network or a service are retried three times. Other failures are not retried.

| You see | Cause | Fix |
|---|---|---|
| `plan` skipped | The partition does not exist yet. | None needed: `lookback` or a backfill builds it later. |
| all stages skipped | The release exists, as `plan`'s log says. | None needed: `publish` still sets `LATEST`. |
| `plan` up for reschedule | `against: earlier` waits for a run that the task log names. | None needed. |
| `plan` failed | A wrong location, credential, partition or setting. | Fix what the task log names, and trigger. |
| `download` or `validate` failed | Invalid shards, listed by the next task. | Replace or exclude them, and trigger. |
| a task rejects its plan | shardmill or `tokenizers` changed during the run. | Trigger a new run. |
| `announce` skipped | `LATEST` did not change, or a later run has set it. | None needed. |
| runs stay queued | The DAG is paused, or four runs are active. | Unpause it, or wait. |

After editing the corpus file, trigger a new run or clear a whole one: tasks keep the settings that `plan` read.
"""

from airflow.sdk import DAG

from shardmill_airflow.corpora import ConfiguredCorpus, get_dag_id, list_valid_corpora
from shardmill_airflow.forms import make_corpus_form
from shardmill_airflow.operators import AnnounceOperator
from shardmill_airflow.operators.graph import add_pipeline_tasks
from shardmill_airflow.operators.lookback import LookBackOperator, add_trigger_task
from shardmill_airflow.policy import get_corpus_asset, get_corpus_dag_defaults, get_task_limits


def create_corpus_dag(configured: ConfiguredCorpus) -> DAG:
    path, corpus = configured
    defaults = get_corpus_dag_defaults(corpus)
    with DAG(get_dag_id(corpus.name), params=make_corpus_form(corpus), doc_md=__doc__, **defaults) as dag:
        late_runs, is_ordered = None, corpus.dedup.uses_earlier
        if corpus.is_partitioned and corpus.schedule and corpus.schedule.lookback:
            lookback = LookBackOperator(task_id="look_back", corpus=path, **get_task_limits("source"))
            late_runs = add_trigger_task("start_late_partitions", lookback, is_ordered)
        publish = add_pipeline_tasks(configured, after=late_runs if is_ordered else None)
        publish >> AnnounceOperator(task_id="announce", outlets=[get_corpus_asset(corpus.name)])
    return dag


dags = {dag.dag_id: dag for dag in map(create_corpus_dag, list_valid_corpora())}
