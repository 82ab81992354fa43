"""What a run costs in a remote store: requests, and stored bytes."""

import io
from collections import Counter

import pyarrow.parquet as pq
import pytest

from shardmill.api.release import open_release
from shardmill.common.errors import CorruptArtifactError, DataError
from shardmill.release.verify import verify_release
from shardmill.stages import publish
from tests.support.data import encode_jsonl, get_small_tokenizer_directory, make_pile_records
from tests.support.latency import delay_azurite

SHARD_COUNT = 300


def upload_shards(container, indexes, record_count=10):
    for index in indexes:
        container.upload_blob(f"raw/{index:04}.jsonl", encode_jsonl(make_pile_records(record_count, index)))


def run_corpus(project, container, **settings):
    root = f"az://{container.container_name}"
    settings = {"tokenize": get_small_tokenizer_directory(), **settings}
    location = project.run_direct(source={"uri": f"{root}/raw"}, store=f"{root}/store", **settings)
    return location.removeprefix(f"{root}/")


def read_texts(container, directory):
    names = container.list_blob_names(name_starts_with=f"{directory}/text/")
    tables = (pq.read_table(io.BytesIO(container.download_blob(name).readall())) for name in names)
    return [text for table in tables for text in table["text"].to_pylist()]


def list_output_files(container):
    """Returns the data files among the artifacts of `subset` and `tokenize`."""
    prefixes = ("store/work/minis/", "store/work/tokens/")
    return [name for name in container.list_blob_names() if name.startswith(prefixes) and not name.endswith(".record")]


def assert_release_is_intact(container, directory):
    release = open_release(f"az://{container.container_name}/{directory}")
    assert verify_release(release.store, release.manifest) == []


def test_small_shards_cost_few_requests_and_an_added_one_fewer(project, azurite, container, monkeypatch):
    upload_shards(container, range(0, 2 * SHARD_COUNT, 2))
    with delay_azurite(azurite, 0.02) as (relay, connection_string):
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string)
        run_corpus(project, container, publish={"shard_size": "60kB"})
        assert len(relay.requests) <= 4 * SHARD_COUNT
        upload_shards(container, [301])
        relay.reset_counts()
        directory = run_corpus(project, container, publish={"shard_size": "60kB"})
    assert len(relay.requests) <= 2 * SHARD_COUNT
    uploads = [target for method, target in relay.requests if method == "PUT" and "/work/" in target]
    assert 1 <= sum(target.endswith(".bin") for target in uploads) <= 3
    indexes = sorted([*range(0, 2 * SHARD_COUNT, 2), 301])
    assert read_texts(container, directory) == [
        row["text"] for index in indexes for row in make_pile_records(10, index)
    ]


def test_store_holds_outputs_once_and_one_more_copy_of_the_text(project, azurite, container):
    upload_shards(container, range(3), 2000)
    directory = run_corpus(project, container, splits={"test": "10%"})
    sizes = Counter()
    for blob in container.list_blobs(name_starts_with="store/"):
        sizes["text" if "/text/" in blob.name else "/".join(blob.name.split("/")[1:3])] += blob.size
    assert list_output_files(container) == []
    ledger_bytes = 6000 * 32
    assert sizes["work/parts"] < 1.05 * sizes["text"] + ledger_bytes
    assert_release_is_intact(container, directory)


def test_outputs_are_rebuilt_after_their_release_is_damaged_or_deleted(project, azurite, container):
    upload_shards(container, range(3))
    directory = run_corpus(project, container, splits={"test": "30%"})
    expected = read_texts(container, directory)
    size = container.get_blob_client(path := f"{directory}/text/test/00000.parquet").get_blob_properties().size
    for deleted_path in (path, f"{directory}/megatron/train/00000.bin", f"{directory}/manifest.json"):
        container.delete_blob(deleted_path)
        assert run_corpus(project, container, splits={"test": "30%"}) == directory
        assert_release_is_intact(container, directory)
    container.upload_blob(path, bytes(size - 1), overwrite=True)
    other_directory = run_corpus(project, container, splits={"test": "30%"}, publish={"formats": ["jsonl"]})
    for name in list(container.list_blob_names(name_starts_with=f"{directory}/")):
        container.delete_blob(name)
    assert read_texts(container, other_directory) == expected
    assert read_texts(container, run_corpus(project, container, splits={"test": "30%"})) == expected


def test_outputs_stay_in_work_while_another_run_is_unfinished(project, azurite, container):
    upload_shards(container, range(3))
    with pytest.raises(DataError, match="keeps no document"):
        run_corpus(project, container, where="text_bytes < 0")
    run_corpus(project, container)
    assert len(list_output_files(container)) == 3


def test_restore_fails_if_a_relocated_file_changes_during_it(project, azurite, container, monkeypatch):
    def copy_after_overwrite(*arguments, publish_copies=publish._publish_copies):
        blob = container.get_blob_client(f"{directory}/megatron/train/00000.bin")
        blob.upload_blob(bytes(blob.get_blob_properties().size), overwrite=True)
        publish_copies(*arguments)

    upload_shards(container, range(3))
    directory = run_corpus(project, container)
    container.delete_blob(f"{directory}/manifest.json")
    monkeypatch.setattr(publish, "_publish_copies", copy_after_overwrite)
    with pytest.raises(CorruptArtifactError, match=r"00000\.bin"):
        run_corpus(project, container)
    assert not container.get_blob_client(f"{directory}/manifest.json").exists()
