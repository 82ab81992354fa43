"""Each input format through `shardmill.read` and the command, beside `datasets`' streaming reader or the bare library.

`python -m benchmarks.formats READER NAME` runs one reader, and prints its CPU seconds and the characters that it read.
"""

import csv
import io
import json
import os
import sys
import tarfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from compression import zstd
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from benchmarks.commands import COMMAND, INPUTS, OUTPUT, ROOT, STORE
from benchmarks.corpus import prepare_input
from benchmarks.timing import measure_command, print_table

SMALL_FILE_COUNT = 100_000
DIRECTORY = INPUTS / "formats"


def _load_texts() -> list[str]:
    files = sorted(prepare_input(INPUTS).iterdir())
    return [json.loads(line)["text"] for file in files for line in zstd.open(file)]


def _divide_texts(texts: list[str]) -> Iterator[tuple[str, bytes]]:
    """Yield SMALL_FILE_COUNT names and contents."""
    text = "".join(texts)
    length = len(text) // SMALL_FILE_COUNT
    for index in range(SMALL_FILE_COUNT):
        yield f"{index // 1000:03}/{index:06}.txt", text[index * length : (index + 1) * length].encode()


def _encode_jsonl(texts: list[str]) -> bytes:
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def _write_jsonl(texts: list[str], path: Path) -> None:
    (path / "a.jsonl").write_bytes(_encode_jsonl(texts))


def _write_csv(texts: list[str], path: Path) -> None:
    with (path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])


def _write_short_rows(texts: list[str], path: Path) -> None:
    _write_csv([line for text in texts[: len(texts) // 10] for line in text.splitlines() if line.strip()], path)


def _write_wet(texts: list[str], path: Path) -> None:
    from warcio.warcwriter import WARCWriter

    with (path / "a.warc.wet.gz").open("wb") as file:
        writer = WARCWriter(file)
        for index, text in enumerate(texts):
            payload = io.BytesIO(text.encode())
            writer.write_record(writer.create_warc_record(f"https://example.org/{index}", "conversion", payload))


def _write_saved(texts: list[str], path: Path) -> None:
    from datasets import Dataset

    Dataset.from_dict({"text": texts}).save_to_disk(path)


def _write_zip(texts: list[str], path: Path) -> None:
    with zipfile.ZipFile(path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for index in range(4):
            archive.writestr(f"{index}.jsonl", _encode_jsonl(texts[index::4]))


def _write_tar(texts: list[str], path: Path) -> None:
    with tarfile.open(path / "a.tar.gz", "w:gz", compresslevel=1) as archive:
        for name, content in _divide_texts(texts):
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))


def _write_files(texts: list[str], path: Path) -> None:
    for name, content in _divide_texts(texts):
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_bytes(content)


def _write_paragraphs(texts: list[str], path: Path, encoding: str = "utf-8") -> None:
    (path / "a.txt").write_text("\n\n".join(texts), encoding)


def _stream_dataset(builder: str, pattern: str = "*", **options: Any) -> Callable[[Path], Iterator[Any]]:
    def iterate_records(path: Path) -> Iterator[Any]:
        from datasets import load_dataset

        yield from load_dataset(builder, data_files=str(path / pattern), split="train", streaming=True, **options)

    return iterate_records


def _read_with_fastwarc(path: Path) -> Iterator[Any]:
    from fastwarc.warc import ArchiveIterator

    for record in ArchiveIterator((path / "a.warc.wet.gz").open("rb"), parse_http=False):
        fields = {"url": record.headers.get("WARC-Target-URI"), "date": record.headers.get("WARC-Date")}
        yield {"text": record.reader.read().decode(), **fields}


def _read_with_tarfile(path: Path) -> Iterator[Any]:
    with tarfile.open(path / "a.tar.gz", "r|gz") as archive:
        yield from ({"text": archive.extractfile(info).read().decode()} for info in archive)


def _read_with_warcio(path: Path) -> Iterator[Any]:
    from warcio import ArchiveIterator

    for record in ArchiveIterator((path / "a.warc.wet.gz").open("rb")):
        yield {"text": record.content_stream().read().decode(), "url": record.rec_headers["WARC-Target-URI"]}


def _read_as_webdataset(path: Path) -> Iterator[Any]:
    return ({"text": record["txt"]} for record in _stream_dataset("webdataset")(path))


def _read_with_pathlib(path: Path) -> Iterator[Any]:
    return ({"text": file.read_text()} for file in sorted(path.glob("*/*.txt")))


class Case(NamedTuple):
    write_input: Callable[[list[str], Path], None]
    peers: dict[str, Callable[[Path], Iterator[Any]]]
    schema: Mapping[str, str] = MappingProxyType({})


WHOLE_FILES, PARAGRAPHS = {"document": "file"}, {"document": "paragraph"}
CASES = {
    "JSON lines": Case(_write_jsonl, {"datasets": _stream_dataset("json")}),
    "CSV": Case(_write_csv, {"datasets": _stream_dataset("csv", keep_default_na=False)}),
    "CSV, short rows": Case(_write_short_rows, {"datasets": _stream_dataset("csv", keep_default_na=False)}),
    "WET": Case(_write_wet, {"warcio": _read_with_warcio, "FastWARC": _read_with_fastwarc}),
    "save_to_disk": Case(_write_saved, {"datasets": _stream_dataset("arrow", "*.arrow")}),
    "zip of JSON lines": Case(_write_zip, {"datasets": _stream_dataset("json")}),
    "tar.gz of 100,000 files": Case(
        _write_tar, {"datasets": _read_as_webdataset, "tarfile": _read_with_tarfile}, WHOLE_FILES
    ),
    # datasets needs more than 40 seconds for these.
    "100,000 files": Case(_write_files, {"pathlib": _read_with_pathlib}, WHOLE_FILES),
    "paragraphs": Case(_write_paragraphs, {"datasets": _stream_dataset("text", sample_by="paragraph")}, PARAGRAPHS),
    "paragraphs in GB18030": Case(
        lambda texts, path: _write_paragraphs(texts, path, "gb18030"),
        {"datasets": _stream_dataset("text", sample_by="paragraph", encoding="gb18030")},
        PARAGRAPHS | {"encoding": "gb18030"},
    ),
}


def _get_directory(name: str) -> Path:
    return DIRECTORY / "".join(filter(str.isalnum, name))


def _time_reader(reader: str, name: str) -> None:
    """Imports are not timed."""
    import datasets  # noqa: F401

    from shardmill import read

    case, path, start_seconds = CASES[name], _get_directory(name), time.process_time()
    records = read(path, **case.schema) if reader == "shardmill" else case.peers[reader](path)
    character_count = sum(len(record["text"]) for record in records)
    print(time.process_time() - start_seconds, character_count)


def _measure_reader(reader: str, name: str) -> tuple[float, int]:
    """Return the median of three runs."""
    command = [sys.executable, "-m", "benchmarks.formats", reader, name]
    outputs = (measure_command(command, OUTPUT, 1).stdout.split() for _ in range(3))
    return sorted((float(seconds), int(character_count)) for seconds, character_count in outputs)[1]


def benchmark_formats() -> None:
    if missing_names := [name for name in CASES if not _get_directory(name).exists()]:
        texts = _load_texts()
        for name in missing_names:
            (partial_path := _get_directory(name).with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
            CASES[name].write_input(texts, partial_path)
            partial_path.rename(_get_directory(name))
        del texts
    os.environ["HF_HUB_OFFLINE"], rows = "1", []
    for name, case in CASES.items():
        (seconds, character_count), ratios = _measure_reader("shardmill", name), []
        for peer in case.peers:
            peer_seconds, peer_count = _measure_reader(peer, name)
            assert 0.9 < character_count / peer_count < 1.1, (name, character_count, peer_count)
            ratios.append(f"{peer} {peer_seconds / seconds:.2f}")
        corpus = {"name": "bench", "source": str(_get_directory(name)), "schema": {**case.schema}, "store": str(STORE)}
        (ROOT / "corpus.yaml").write_text(json.dumps(corpus))
        run = measure_command([COMMAND, "run", ROOT / "corpus.yaml", "--direct"], STORE, 1)
        rows.append([name, f"{seconds:.1f}", ", ".join(ratios), *run.format_cells()[1:3]])
    del os.environ["HF_HUB_OFFLINE"]
    print_table("input", ["`read`, CPU s", "the peer's time / `read`'s", "`run`, CPU s", "`run`, peak MB"], rows)


if __name__ == "__main__":
    _time_reader(*sys.argv[1:])
