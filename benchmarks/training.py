"""Compares the throughput of shuffled batches from a release and from `datasets`.

    .venv/readers/bin/python benchmarks/training.py CORPUS WORK

CORPUS is a directory of .jsonl.zst shards. All output goes to a temporary directory under WORK.
All variants use a DataLoader in the same process with the same order, and must yield the same ids.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import datasets
import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorWithPadding, default_data_collator

import shardmill

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
BATCH_SIZE, SEQ_LEN, LINE_COUNT, ROUND_COUNT = 32, 1024, 500_000, 3
#: A dataset, and its collate function.
Variant = tuple[Any, Callable[..., Any] | None]


def build_release(command: str, work_directory: Path, name: str, **settings: Any) -> shardmill.Release:
    corpus = work_directory / f"{name}.yaml"
    corpus.write_text(json.dumps({"name": name, "store": "store", **settings}))
    process = subprocess.run([command, "run", corpus, "--direct"], capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr)
    return shardmill.open_release(process.stdout.splitlines()[-1])


def iterate_short_lines(release: shardmill.Release) -> Iterator[str]:
    lines = (line.strip() for document in release.documents() for line in document["text"].splitlines())
    return islice((f"{line}\n" for line in lines if 20 <= len(line) <= 200), LINE_COUNT)


def load_texts(release: shardmill.Release, work_directory: Path) -> Any:
    cache_directory = str(work_directory / "datasets")
    return datasets.load_dataset(release.location, split="train", columns=["text"], cache_dir=cache_directory)


def count_arrow_bytes(dataset: Any) -> int:
    return sum(Path(file["filename"]).stat().st_size for file in dataset.cache_files)


def measure_throughput(variants: dict[str, Variant], sample_count: int) -> dict[str, float]:
    """Return each variant's samples per second in its best round. Rounds are interleaved to spread system noise."""
    length = len(next(iter(variants.values()))[0])
    order = list(islice(shardmill.Sampler(length, rank=0, world_size=1), sample_count))
    loaders = {
        name: DataLoader(dataset, BATCH_SIZE, sampler=order, collate_fn=collate)
        for name, (dataset, collate) in variants.items()
    }
    for batches in islice(zip(*loaders.values(), strict=True), 20):
        if not all(torch.equal(batch["input_ids"].long(), batches[0]["input_ids"]) for batch in batches):
            raise SystemExit(f"{list(variants)} do not yield the same ids.")
    throughputs = dict.fromkeys(variants, 0.0)
    for _ in range(ROUND_COUNT):
        for name, loader in loaders.items():
            start_time = time.perf_counter()
            count = sum(len(batch["input_ids"]) for batch in loader)
            throughputs[name] = max(throughputs[name], count / (time.perf_counter() - start_time))
    return throughputs


def print_table(title: str, throughputs: dict[str, float], disk_bytes: list[int]) -> None:
    baseline = next(iter(throughputs.values()))
    print(f"\n| {title} | samples/s | speed ratio, shardmill / this | disk MB | disk ratio, shardmill / this |")
    print("|---|--:|--:|--:|--:|")
    for (name, throughput), size in zip(throughputs.items(), disk_bytes, strict=True):
        speed_ratio, disk_ratio = baseline / throughput, disk_bytes[0] / size
        print(f"| {name} | {throughput:,.0f} | {speed_ratio:.2f} | {size / 1e6:,.0f} | {disk_ratio:.4f} |", flush=True)


def compare_tokens(release: shardmill.Release, work_directory: Path) -> None:
    tokenizer = release.tokenizer()

    def pack_windows(batch: dict[str, list[str]], remainder: list[int]) -> dict[str, list[list[int]]]:
        encoded = tokenizer(batch["text"], add_special_tokens=False)["input_ids"]
        remainder += chain.from_iterable([*ids, tokenizer.eos_token_id] for ids in encoded)
        windows = [remainder[start : start + SEQ_LEN] for start in range(0, len(remainder) - SEQ_LEN + 1, SEQ_LEN)]
        del remainder[: len(windows) * SEQ_LEN]
        return {"input_ids": windows}

    def add_labels(batch: dict[str, list[list[int]]]) -> dict[str, list[list[int]]]:
        return {"labels": batch["input_ids"], "attention_mask": [[1] * SEQ_LEN] * len(batch["input_ids"])}

    ids_only = load_texts(release, work_directory).map(
        partial(pack_windows, remainder=[]), batched=True, remove_columns=["text"]
    )
    labelled = ids_only.map(add_labels, batched=True)
    tokens = release.tokens("train", SEQ_LEN)
    variants: dict[str, Variant] = {
        "`release.tokens` with its collator": (tokens, tokens.collator),
        "`release.tokens` with PyTorch's": (tokens, None),
        "`.map`: ids, mask and labels, as Trainer collates them": (labelled, default_data_collator),
        "the same, `with_format('torch')`": (labelled.with_format("torch"), None),
        "`.map`: ids alone, `with_format('torch')`": (ids_only.with_format("torch"), None),
        "`.map`: ids alone, `with_format('numpy')`": (ids_only.with_format("numpy"), None),
    }
    bin_bytes = sum(file["bytes"] for file in release.list_files("megatron", "train") if file["path"].endswith(".bin"))
    disk_bytes = [bin_bytes, bin_bytes, *map(count_arrow_bytes, (labelled, labelled, ids_only, ids_only))]
    print_table(f"windows of {SEQ_LEN:,}", measure_throughput(variants, 8000), disk_bytes)


def compare_texts(
    title: str, release: shardmill.Release, work_directory: Path, max_length: int, sample_count: int
) -> None:
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    options = {"truncation": True, "max_length": max_length, "split_special_tokens": True}
    os.environ["SHARDMILL_CACHE"] = str(cache_directory := work_directory / f"cache-{release.name}")
    texts = release.texts("train", tokenizer, max_length)
    by_collator, by_transform = load_texts(release, work_directory), load_texts(release, work_directory)
    by_collator.set_transform(lambda batch: tokenizer(batch["text"], **options))
    by_transform.set_transform(lambda batch: tokenizer(batch["text"], padding=True, return_tensors="np", **options))
    variants: dict[str, Variant] = {
        "`release.texts`": (texts, None),
        "`set_transform`, padded by a collator": (by_collator, DataCollatorWithPadding(tokenizer)),
        "`set_transform`, padded by the tokenizer": (by_transform, None),
    }
    throughputs = measure_throughput(variants, sample_count)
    cache_bytes = sum(path.stat().st_size for path in cache_directory.iterdir())
    print_table(title, throughputs, [cache_bytes, *[count_arrow_bytes(by_collator)] * 2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--shards", type=int, default=1, help="number of shards to use")
    parser.add_argument("--shardmill", default=Path(sys.prefix).parent / "bin/shardmill", help="path of the CLI")
    arguments = parser.parse_args()
    datasets.disable_progress_bars()
    torch.set_num_threads(1)  # As in a DataLoader's worker.
    arguments.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.work.resolve()) as directory:
        work_directory = Path(directory)
        os.environ["SHARDMILL_CACHE"] = str(work_directory / "cache")
        source = {"uri": str(arguments.corpus.resolve() / "*.jsonl.zst"), "max_files": arguments.shards}
        build_in_work_directory = partial(build_release, arguments.shardmill, work_directory)
        documents = build_in_work_directory("documents", source=source, tokenize={"tokenizer": GPT2})
        with (work_directory / "lines.txt").open("w", encoding="utf-8") as file:
            file.writelines(iterate_short_lines(documents))
        lines = build_in_work_directory("lines", source={"uri": "lines.txt"}, schema={"document": "line"})
        compare_tokens(documents, work_directory)
        compare_texts("long documents, truncated to 512", documents, work_directory, 512, 1500)
        compare_texts("short lines, truncated to 128", lines, work_directory, 128, 20_000)


if __name__ == "__main__":
    main()
