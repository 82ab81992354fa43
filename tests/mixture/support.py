"""Source releases, and mixtures of them."""

from itertools import pairwise

import numpy as np

from tests.support.data import get_small_tokenizer_directory


def build_source(project, name, texts, partition=None, **settings):
    """`texts` is a list, or a list for each split. Returns the partition's directory."""
    splits = texts if isinstance(texts, dict) else {"train": texts}
    for split, split_texts in splits.items():
        project.write_shard(f"{name}/{partition or 'all'}/{split}.jsonl", split_texts)
    source = {split: f"raw/{name}/{'{partition}' if partition else 'all'}/{split}.jsonl" for split in splits}
    defaults = {"tokenize": get_small_tokenizer_directory(), "publish": {"shard_size": "20kB"}}
    return project.run_direct(partition, name=name, source={"uri": source}, **defaults | settings).rpartition("/")[0]


def make_mix_settings(tokens, sources, seed=0, **settings):
    """`sources` maps each name to its weight, or to its settings. `release` defaults to the corpus of that name."""
    sources = {name: source if isinstance(source, dict) else {"weight": source} for name, source in sources.items()}
    sources = {name: {"release": f"store/releases/{name}/all", **source} for name, source in sources.items()}
    mix = {"tokens": tokens, "seed": seed, "sources": sources}
    return {"name": "mixed", "source": None, "mix": mix, "tokenize": get_small_tokenizer_directory(), **settings}


def build_mixture(project, *arguments, **settings):
    return project.build_release(**make_mix_settings(*arguments, **settings))


def read_documents(release, split="train"):
    """Returns each document's ids, by the lengths in the .idx files."""
    documents = []
    for path in sorted(release.path.glob(f"megatron/{split}/*.bin")):
        index, ids = path.with_suffix(".idx").read_bytes(), np.fromfile(path, release.manifest["tokenizer"]["dtype"])
        lengths = np.frombuffer(index, np.int32, int.from_bytes(index[18:26], "little"), 34)
        documents += [ids[start:stop].tolist() for start, stop in pairwise([0, *np.cumsum(lengths)])]
    return documents


def shrink_memory(monkeypatch):
    """Makes every sort spill, on one thread."""
    monkeypatch.setenv("SHARDMILL_MEMORY", "300kB")
    monkeypatch.setattr("shardmill.artifacts.exchange.MIN_LOCAL_SEGMENT_BYTES", 50_000)
