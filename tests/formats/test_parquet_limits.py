"""Parquet files that could abort the process or exhaust its memory."""

import base64
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

from tests.support.project import BuiltRelease


class PlainKeyClient(encryption.KmsClient):
    def wrap_key(self, key_bytes, master_key_identifier):
        return base64.b64encode(key_bytes)


@pytest.mark.parametrize("plaintext_footer", [True, False])
@pytest.mark.parametrize("column", ["text", "secret"])
def test_encrypted_file_is_rejected_with_its_cause(project, plaintext_footer, column):
    configuration = encryption.EncryptionConfiguration(
        footer_key="footer", column_keys={"column": [column]}, plaintext_footer=plaintext_footer
    )
    factory = encryption.CryptoFactory(lambda _: PlainKeyClient())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), configuration)
    pq.write_table(
        pa.table({"text": ["a"], "secret": ["b"]}),
        project.raw_directory / "a.parquet",
        encryption_properties=properties,
    )
    assert "has an encrypted column" in project.run_command("head", "raw", expected_status=1).stderr


MEASURE_READ_SCRIPT = """
import sys, pyarrow, shardmill
print(sum(1 for _ in shardmill.read(sys.argv[1])), pyarrow.default_memory_pool().max_memory())
"""


@pytest.mark.parametrize("column", ["text", "struct", "list"])
@pytest.mark.parametrize("short_count", [100, 5000])
def test_repeated_dictionary_value_is_read_in_bounded_memory(project, column, short_count):
    total_count = short_count + 600
    values = pa.DictionaryArray.from_arrays(pa.array([0] * short_count + [1] * 600, pa.int32()), ["short", "x" * 10**6])
    columns = {
        "text": values,
        "struct": pa.StructArray.from_arrays([values], ["inner"]),
        "list": pa.ListArray.from_arrays(list(range(total_count + 1)), values),
    }
    path = project.raw_directory / "a.parquet"
    pq.write_table(
        pa.table({"text": ["a"] * total_count, column: columns[column]}), path, store_schema=False, compression="zstd"
    )
    assert path.stat().st_size < 5000
    output = subprocess.check_output([sys.executable, "-c", MEASURE_READ_SCRIPT, path])
    row_count, peak_bytes = map(int, output.split())
    assert row_count == total_count
    assert peak_bytes < 400_000_000


@pytest.mark.parametrize("store_schema", [False, True])
def test_row_whose_list_repeats_a_long_value_is_quarantined_without_being_expanded(project, store_schema):
    values = pa.DictionaryArray.from_arrays(pa.array([0] * 200 + [1] * 2000, pa.int32()), ["short", "x" * 10**6])
    table = pa.table({"text": ["a"] * 201, "items": pa.ListArray.from_arrays([*range(201), 2200], values)})
    pq.write_table(table, project.raw_directory / "a.parquet", store_schema=store_schema, compression="zstd")
    code = """
import pathlib, sys, pyarrow
from shardmill.pipeline.direct import run_direct
print(run_direct(pathlib.Path(sys.argv[1])), pyarrow.default_memory_pool().max_memory())
"""
    location, peak_bytes = subprocess.check_output(
        [sys.executable, "-c", code, project.write_corpus_file()], text=True
    ).split()
    release = BuiltRelease(location)
    assert [(record["line"], record["reason"]) for record in release.read_quarantine()] == [(201, "too_large")]
    assert release.read_rows() == [{"text": "a", "extra": '{"items":["short"]}'}] * 200
    assert int(peak_bytes) < 200_000_000
    mini_shard_path = project.run_command("mini", "raw/a.parquet", "mini.parquet", "-n", 2).stdout.strip()
    assert pq.read_table(mini_shard_path).to_pylist() == [{"text": "a", "items": ["short"]}] * 2
