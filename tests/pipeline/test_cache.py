"""ArtifactCache and ProcessorRunner, on both storage backends."""

import numpy as np
import pyarrow.compute as pc
import pytest

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.slices import PartSlice
from shardmill.curation.processor import DocumentProcessor, ProcessorOutput, ProcessorRunner
from shardmill.pipeline.context import open_plan
from shardmill.pipeline.runner import StageRunner
from shardmill.storage import StoredFile, open_store
from shardmill.storage.credentials import Credentials
from tests.cluster.conftest import store
from tests.support.pipeline import Run

__all__ = ["store"]


@pytest.mark.parametrize("change", ["none", "deleted file", "truncated file", "truncated record", "version", "input"])
def test_artifact_is_recreated_only_if_its_key_or_files_have_changed(store, change):
    calls = []

    def get_artifact(version=1, content="a"):
        cache = ArtifactCache(open_store(store), {"stage": version})
        key = cache.make_key("stage", "things", [content], "setting")
        files = cache.get_or_create(
            key, list[StoredFile], lambda: calls.append(key) or [cache.write_file(key, "x", b"12")]
        )
        assert cache.read_verified(files[0]) == b"12"
        return key

    key = get_artifact()
    if change == "deleted file":
        open_store(store).delete_file(key.get_path("x"))
    elif change.startswith("truncated"):
        open_store(store).write_bytes(key.get_path("x" if change.endswith("file") else "main.record"), b"{")
    get_artifact(1 + (change == "version"), "b" if change == "input" else "a")
    assert len(calls) == (1 if change == "none" else 2)


class LengthMeasurer(DocumentProcessor):
    def process_batch(self, batch):
        self.settings.extend(batch["text"].to_pylist())
        return ProcessorOutput({"length": pc.utf8_length(batch["text"])})


def test_processor_output_is_cached_per_row(project):
    project.write_shard("a.jsonl", [{"text": text} for text in ("a", "bb", "ccc", "dddd")])
    run, processed_texts = Run(project), []
    (shard,) = StageRunner(open_plan(run.store, run.plan.id, Credentials())).get_result("validate")

    def process_rows(*rows):
        runner = ProcessorRunner(
            ArtifactCache(run.store, {"measure": 1}), {"length": LengthMeasurer(processed_texts, "1")}
        )
        return runner.process_slice("length", PartSlice.from_rows(shard.parts[0], "a.jsonl", np.array(rows)))

    process_rows(1, 3)
    assert process_rows(0, 1, 3).to_pydict() == {"length": [1, 2, 4]}
    assert processed_texts == ["bb", "dddd", "a"]
