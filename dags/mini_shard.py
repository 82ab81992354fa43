"""### Make a mini-shard

Copies exactly the first N records of one shard to `STORE/mini/NAME`, byte for byte. It reads no further than it
needs, and uses no local disk. The store and the connections are those of the corpus that the shard belongs to.

**Trigger** it with:

| Field | Value |
|---|---|
| Source | The full location of a shard of a configured corpus; or `CORPUS` or `CORPUS/PARTITION`, for its first. |
| Size | The number of records. |
| Name | The new file's name. It replaces an earlier mini-shard of that name, but never a corpus's shard. |

The task logs the new file's location, and returns it.

### Troubleshooting

| The log says | Fix |
|---|---|
| is not a shard of a configured corpus | Check the spelling, add a corpus file for it, or use `shardmill mini`. |
| has fewer records | Ask for fewer. Nothing was written. |
| the suffix does not match the format | Use the suffix that the log names: a Parquet shard needs `.parquet`. |
"""

from airflow.sdk import DAG

from shardmill_airflow.forms import make_mini_shard_form
from shardmill_airflow.operators.mini_shard import MiniShardOperator
from shardmill_airflow.policy import get_dag_defaults, get_task_limits

with DAG("mini_shard", schedule=None, params=make_mini_shard_form(), doc_md=__doc__, **get_dag_defaults()) as dag:
    MiniShardOperator(task_id="head", **get_task_limits("source"))
