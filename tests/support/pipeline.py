"""Runs a plan one task at a time, as Airflow does."""

from shardmill.config.corpus_file import load_corpus
from shardmill.pipeline.context import open_plan
from shardmill.pipeline.planning import create_plan, start_plan
from shardmill.pipeline.runner import StageRunner
from shardmill.storage.credentials import Credentials
from tests.support.project import BuiltRelease


class Run:
    def __init__(self, project, run_id="run", **settings):
        context = create_plan(
            load_corpus(project.write_corpus_file(**settings)), project.directory, None, Credentials()
        )
        start_plan(context)
        self.store, self.plan, self.run_id = context.store, context.plan, run_id

    def run_task(self, task_id, batch=slice(None)):
        return StageRunner(open_plan(self.store, self.plan.id, Credentials()), self.run_id).run_task(task_id, batch)

    def publish_release(self):
        return BuiltRelease(self.store.get_uri(f"{self.plan.partition_path}/{self.run_task('publish')}"))
