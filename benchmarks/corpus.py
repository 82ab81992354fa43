"""A corpus of real text from Debian's packages: prose, code and many languages, with no duplicate document.

Tokenizers that cache words look faster on repeated text than they are. Needs apt-get, after `apt-get update`.
"""

import gzip
import html
import json
import random
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from shardmill import read

SHARD_COUNT = 4
MAX_CODE_BYTES = 250_000_000
BASE_URL = "https://example.org"
PACKAGES = [
    ("linux-doc-6.1", "**/_sources/**/*.txt", "Kernel Docs"),
    ("python3.11-doc", "**/_sources/**/*.txt", "Python Docs"),
    ("perl-doc", "**/*.pod", "Perl Docs"),
    ("postgresql-doc-15", "**/*.html", "PostgreSQL Docs"),
    ("debian-handbook", "**/*.html", "Handbook"),
    *[(f"dict-{name}", "**/*.dict.dz", "Dictionary") for name in ("gcide", "wn", "foldoc")],
    *[(f"manpages-{language}", "usr/share/man/**/*.gz", "Manuals") for language in ("de", "ja", "ru", "zh")],
]
#: A text and its `pile_set_name`.
Document = tuple[str, str]


def _unpack_package(package: str, directory: Path) -> Path:
    subprocess.run(["apt-get", "download", "-qq", package], cwd=directory, check=True, stderr=subprocess.DEVNULL)
    subprocess.run(["dpkg", "-x", next(directory.glob(f"{package}_*.deb")), directory / package], check=True)
    return directory / package


def _read_texts(path: Path) -> Iterator[str]:
    data = path.read_bytes()
    text = (gzip.decompress(data) if path.suffix in (".gz", ".dz") else data).decode(errors="replace")
    if path.suffix == ".html":
        yield re.sub(r"\s*\n\s*", "\n", html.unescape(re.sub(r"<[^>]+>", "", text)))
    elif path.suffix == ".dz":
        lines = [line.strip() for line in text.splitlines()]
        yield from ("\n".join(lines[start : start + 60]) for start in range(0, len(lines), 60))
    else:
        yield text


def _read_kernel_code(root: Path) -> Iterator[str]:
    remaining_bytes = MAX_CODE_BYTES
    with tarfile.open(next(root.rglob("*.tar.xz")), "r|xz") as archive:
        for member in archive:
            if member.isfile() and member.name.endswith(".c"):
                yield archive.extractfile(member).read().decode(errors="replace")
                if (remaining_bytes := remaining_bytes - member.size) <= 0:
                    return


def _collect_documents(root: Path) -> list[Document]:
    with tempfile.TemporaryDirectory(dir=root) as temporary:
        set_names = {
            text: name
            for package, pattern, name in PACKAGES
            for path in sorted(_unpack_package(package, Path(temporary)).glob(pattern))
            if path.is_file() and not path.is_symlink()
            for text in _read_texts(path)
        }
        set_names |= dict.fromkeys(_read_kernel_code(_unpack_package("linux-source-6.1", Path(temporary))), "Github")
    distinct = [document for document in set_names.items() if document[0].strip()]
    random.Random(0).shuffle(distinct)
    return distinct


def _write_shard(path: Path, documents: Iterable[Document]) -> None:
    if path.suffix == ".parquet":
        rows = [
            {"text": text, "id": f"{path.stem}-{index}", "url": f"{BASE_URL}/{name}/{index}", "language_score": 0.9}
            for index, (text, name) in enumerate(documents)
        ]
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=1000)
        return
    with {".zst": zstandard.open, ".gz": gzip.open, ".txt": open}[path.suffix](path, "wt", encoding="utf-8") as file:
        for text, name in documents:
            line = text if path.suffix == ".txt" else json.dumps({"text": text, "meta": {"pile_set_name": name}})
            file.write(line + "\n")


def _derive_input(name: str, documents: list[Document]) -> tuple[list[Document], int, str]:
    """Returns the documents of the input `name`, its shard count, and the shards' extension."""

    def split_lines() -> list[Document]:
        lines = (line for text, _ in documents[: len(documents) // 3] for line in text.splitlines())
        return [(line, "Lines") for line in lines if 30 <= len(line) <= 80 and line.strip()]

    def join_documents() -> list[Document]:
        joined = "\n".join(text for text, _ in documents[: len(documents) // 2])
        return [(joined[start : start + 10**7], "Books") for start in range(0, len(joined), 10**7)]

    def join_into_one() -> list[Document]:
        joined = "\n".join(text for text, _ in documents).encode()
        return [(joined[:200_000_000].decode(errors="ignore"), "Books")]

    def filter_non_latin() -> list[Document]:
        return [item for item in documents if len(re.findall("[\u0400-\u04ff\u4e00-\u9fff]", item[0][:4000])) > 300]

    builders = {
        "tenth": lambda: documents[::10],
        "tenfold": lambda: documents * 10,
        "megabyte": lambda: documents[:150],
        "lines": split_lines,
        "large": join_documents,
        "huge": join_into_one,
        "foreign": filter_non_latin,
    }
    content, _, layout = name.partition("-")
    shard_count, extension = {
        "": (SHARD_COUNT, "jsonl.zst"),
        "one": (1, "jsonl.zst"),
        "forty": (40, "jsonl.zst"),
        "tiny": (5000, "jsonl.zst"),
        "parquet": (SHARD_COUNT, "parquet"),
        "gzip": (SHARD_COUNT, "json.gz"),
        "txt": (1, "txt"),
    }[layout]
    return documents if content == "pile" else builders[content](), shard_count, extension


def prepare_input(root: Path, name: str = "pile") -> Path:
    """Returns the directory of the input CONTENT[-LAYOUT], which is derived from `pile` on first use."""
    directory, partial_directory = root / name, root / f".{name}"
    if not directory.exists():
        partial_directory.mkdir(parents=True, exist_ok=True)
        if name == "pile":
            documents = _collect_documents(root)
        else:
            documents = [(row["text"], row["meta"]["pile_set_name"]) for row in read(prepare_input(root))]
        documents, shard_count, extension = _derive_input(name, documents)
        for shard in range(shard_count):
            _write_shard(partial_directory / f"{shard:04}.{extension}", documents[shard::shard_count])
        partial_directory.rename(directory)
    return directory
