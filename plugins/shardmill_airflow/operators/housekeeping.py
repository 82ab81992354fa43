"""The housekeeping DAG's form and tasks. The stores come from the corpus files, never from the form."""

from datetime import timedelta
from typing import Any

from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.common.units import AGE_PATTERN, DEFAULT_GC_AGE, parse_age
from shardmill.config.environment import get_default_store
from shardmill.storage import open_store
from shardmill_airflow.corpora import list_valid_corpora
from shardmill_airflow.credentials import ConnectionCredentials
from shardmill_airflow.forms import get_validated_params, make_param
from shardmill_airflow.operators.base import ShardmillOperator

#: A run that starts later than this was missed, or was queued while its DAG was paused.
MAX_START_DELAY = timedelta(hours=1)


def make_housekeeping_form() -> dict[str, Param]:
    return {
        "older_than": make_param(
            DEFAULT_GC_AGE,
            "Older than",
            "Newer intermediate files are kept. Such as 12h or 30d; or 0, for any age.",
            "0, or a number with the unit s, m, h, d or w, such as 12h or 30d",
            {"type": "string", "pattern": AGE_PATTERN},
            type="string",
        ),
        "dry_run": Param(False, type="boolean", title="Dry run", description="Only log what would be removed."),
        "verify": Param(
            True,
            type="boolean",
            title="Read every byte",
            description="Check each release's SHA-256 sums. If off, only its files' sizes and times.",
        ),
    }


class ListStoresOperator(ShardmillOperator):
    """Returns each store that a corpus file uses, once, as arguments for CleanStoreOperator.

    It skips a run that would remove files and starts late, so that unpausing a DAG removes nothing by surprise.
    """

    def run_task(self, context: Context) -> list[dict[str, str | None]]:
        run = context["dag_run"]
        is_late = run.start_date and run.start_date - run.run_after > MAX_START_DELAY and not run.clear_number
        if is_late and not context["params"].get("dry_run"):
            raise AirflowSkipException(
                f"This run was due on {run.run_after:%Y-%m-%d at %H:%M %Z} and started over an hour later, so it "
                "removes nothing. To clean the stores now, trigger the DAG housekeeping."
            )
        stores = {}
        for _, corpus in list_valid_corpora():
            stores[store := corpus.store or get_default_store()] = corpus.conn_id
            self.log.info("The corpus %s uses the store %s", corpus.name, store)
        return [{"store": store, "conn_id": conn_id} for store, conn_id in stores.items()]


class CleanStoreOperator(ShardmillOperator):
    """Verifies a store's releases and removes its old artifacts. It reads the params of `make_housekeeping_form`.

    :param store: a directory, az://container/path or s3://bucket/path
    :param conn_id: the Azure or `aws` connection, for a remote store
    """

    def __init__(self, *, store: str, conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.store = store
        self.conn_id = conn_id

    def run_task(self, context: Context) -> dict[str, int]:
        from shardmill.pipeline.gc.audit import is_used_store
        from shardmill.pipeline.gc.clean import clean_store

        params, store = get_validated_params(context), open_store(self.store, ConnectionCredentials(), self.conn_id)
        if not is_used_store(store):
            raise AirflowSkipException(f"{store.get_uri()}: no run has used this store yet.")
        report = clean_store(store, parse_age(params["older_than"]), params["dry_run"], params["verify"], self.log.info)
        return {"files": report.file_counts.total(), "bytes": report.sizes.total(), "freed": report.freed_bytes}
