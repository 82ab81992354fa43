"""Training from a release in Azurite, whose request log shows what was downloaded."""

import json
import pickle
import random
import re
import subprocess
import sys
import uuid
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import shardmill
from shardmill.common.errors import CorruptFileError, UsageError
from shardmill.common.units import format_bytes
from tests.support.azurite import run_azurite
from tests.support.data import get_tokenizer_directory, make_pile_records
from tests.support.project import Project
from tests.support.servers import wait_until
from tests.train.support import PROGRAMS_DIRECTORY, list_input_ids, run_program


@pytest.fixture(scope="module")
def logging_azurite(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logged")
    with run_azurite(directory, "--debug", directory / "debug.log") as azurite, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string)
        yield azurite, directory / "debug.log"


class UploadedRelease:
    def __init__(self, logging_azurite, release):
        self.azurite, self.log_file = logging_azurite
        self.container = self.azurite.service.create_container(f"c{uuid.uuid4().hex}")
        self.location = f"az://{self.container.container_name}/all"
        self.local_release = shardmill.open_release(release.path)
        self.upload_version(release)
        self.log_offset = 0

    def upload_version(self, release):
        for path in filter(Path.is_file, release.path.rglob("*")):
            self.container.upload_blob(f"all/{release.version}/{path.relative_to(release.path)}", path.read_bytes())
        self.container.upload_blob("all/LATEST", release.version, overwrite=True)

    def count_downloaded_bytes(self):
        """Return the bytes requested since the last call, by path in the release."""
        marker = uuid.uuid4().hex
        self.container.get_blob_client(marker).exists()
        wait_until(lambda: marker in self.log_file.read_text(), "Azurite's log")
        text, byte_counts = self.log_file.read_text(), Counter()
        pattern = (
            rf"RequestMethod=GET RequestURL=\S+/{self.container.container_name}/all/\w+/(\w+/\S+) RequestHeaders:(.*}})"
        )
        for path, headers in re.findall(pattern, text[self.log_offset :].replace("%2F", "/")):
            first, last = map(int, re.findall(r"\d+", json.loads(headers)["x-ms-range"]))
            byte_counts[path] += last + 1 - first
        self.log_offset = len(text)
        return byte_counts

    def get_required_sizes(self, method):
        prefixes = ("megatron/train/", "tokenizer/tokenizer_") if method == "tokens" else ("text/train/", "tokenizer/")
        files = [*self.local_release.manifest["files"], *self.local_release.manifest["tokenizer"]["files"]]
        return {
            file["path"]: file["bytes"]
            for file in files
            if file["path"].startswith(prefixes) and ".idx" not in file["path"]
        }


@pytest.fixture
def small_upload(logging_azurite, gpt2_release):
    return UploadedRelease(logging_azurite, gpt2_release)


@pytest.fixture(scope="module")
def large_upload(logging_azurite, tmp_path_factory):
    """About 64 MB of text, and about 64 MB of tokens."""
    project, rng = Project(tmp_path_factory.mktemp("large")), random.Random(0)
    letters = " ".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=100_000))
    starts = [rng.randrange(0, 180_000, 2) for _ in range(4000)]
    project.write_shard("a.jsonl", [{"text": letters[start : start + 16_000]} for start in starts])
    release = project.build_release(tokenize={"tokenizer": get_tokenizer_directory()}, publish={"shard_size": "8MB"})
    return UploadedRelease(logging_azurite, release)


def read_on_ranks(location, method, rank_count):
    """Return each rank's sum of ids, and the total PSS that reading added."""
    command = [sys.executable, PROGRAMS_DIRECTORY / "rank.py", location, method]
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0))
            for _ in range(rank_count)
        ]
        pss_totals = []
        for _ in ("started", "opened", "read"):
            lines = [rank.stdout.readline() for rank in ranks]
            assert all(lines)
            pss_totals.append(sum(psutil.Process(rank.pid).memory_full_info().pss for rank in ranks))
            for rank in ranks:
                rank.stdin.write(b"\n")
    return list(map(int, lines)), pss_totals[2] - pss_totals[1]


@pytest.mark.parametrize("method", ["tokens", "texts"])
def test_eight_ranks_download_each_blob_once_and_share_its_memory(large_upload, method, monkeypatch, tmp_path):
    single_sums, single_pss = read_on_ranks(large_upload.location, method, 1)
    large_upload.count_downloaded_bytes()
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "empty"))
    eight_sums, eight_pss = read_on_ranks(large_upload.location, method, 8)
    assert large_upload.count_downloaded_bytes() == large_upload.get_required_sizes(method)
    assert eight_sums == single_sums * 8
    assert 50e6 < eight_pss <= 1.3 * single_pss


@pytest.mark.parametrize("method", ["tokens", "texts"])
def test_files_are_downloaded_on_first_access_and_cached(small_upload, method):
    dataset = getattr(shardmill.open_release(small_upload.location), method)("train")
    assert all(path.startswith("tokenizer/") for path in small_upload.count_downloaded_bytes())
    dataset[0]
    assert [Path(path).stem for path in small_upload.count_downloaded_bytes()] == ["00000"]
    assert list_input_ids(dataset) == list_input_ids(getattr(small_upload.local_release, method)("train"))
    small_upload.count_downloaded_bytes()
    del dataset
    assert list_input_ids(getattr(shardmill.open_release(small_upload.location), method)("train"))
    assert not small_upload.count_downloaded_bytes()


@pytest.mark.parametrize(
    ("method", "path"), [("tokens", "megatron/train/00000.bin"), ("texts", "text/train/00000.parquet")]
)
def test_blob_that_differs_from_the_manifest_is_rejected_and_not_cached(small_upload, gpt2_release, method, path):
    original = (gpt2_release.path / path).read_bytes()
    blob = small_upload.container.get_blob_client(f"all/{gpt2_release.version}/{path}")
    dataset = getattr(shardmill.open_release(small_upload.location), method)("train")
    for corrupt, cause in ((original[:-2], "bytes, expected"), (original[::-1], "SHA-256")):
        blob.upload_blob(corrupt, overwrite=True)
        with pytest.raises(CorruptFileError, match=f"{path}.*{cause}"):
            dataset[0]
    blob.upload_blob(original, overwrite=True)
    assert list_input_ids(dataset) == list_input_ids(getattr(small_upload.local_release, method)("train"))


def test_dataset_larger_than_the_cache_is_rejected_on_open_and_can_be_streamed(small_upload, gpt2_release, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE_SIZE", "5kB")
    release = shardmill.open_release(small_upload.location)
    required_bytes = 2 * gpt2_release.manifest["splits"]["train"]["tokens"]
    with pytest.raises(UsageError, match=rf"needs {format_bytes(required_bytes)} .* 5 kB.*release\.dataset"):
        release.tokens("train", 8)
    assert [row["text"] for row in release.dataset("train")] == gpt2_release.read_texts()


def test_pinned_or_pickled_release_ignores_a_newer_version(small_upload, gpt2_release, project):
    pickled = pickle.dumps(shardmill.open_release(small_upload.location).tokens("train", 64))
    project.write_shard("a.jsonl", make_pile_records(9))
    small_upload.upload_version(newer := project.build_release())
    assert shardmill.open_release(small_upload.location).version == newer.version != gpt2_release.version
    pinned = shardmill.open_release(small_upload.location, version=gpt2_release.version).tokens("train", 64)
    expected = list_input_ids(small_upload.local_release.tokens("train", 64))
    assert list_input_ids(pinned) == list_input_ids(pickle.loads(pickled)) == expected
    assert small_upload.azurite.key.encode() not in pickled and len(pickled) < 1000


def test_forked_and_spawned_workers_yield_the_single_process_batches(small_upload):
    results = run_program("loaders.py", small_upload.location)
    assert len(results["no_workers"]) > 50 and results["fork"] == results["spawn"] == results["no_workers"]
    assert results["pickle_bytes"] < 3000
    assert small_upload.count_downloaded_bytes().items() >= small_upload.get_required_sizes("tokens").items()
