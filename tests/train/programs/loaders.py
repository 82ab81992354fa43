"""Reads each dataset type through a DataLoader, without workers and with forked and spawned workers."""

import json
import pickle
import sys

from torch.utils.data import DataLoader

import shardmill

if __name__ == "__main__":
    release = shardmill.open_release(sys.argv[1])
    tokens, texts = release.tokens("train", 32), release.texts("train", release.tokenizer(), 48)
    dataset = shardmill.mix([(tokens, 1), (texts, 1), (release.texts("validation", max_length=40), 1)])
    results = {"pickle_bytes": len(pickle.dumps(dataset))}
    texts[0]  # Workers then start from a parent whose tokenizer and connections are in use.
    for method in ("fork", "spawn", None):
        loader = DataLoader(dataset, 8, num_workers=2 if method else 0, multiprocessing_context=method)
        batches = [{name: values.tolist() for name, values in batch.items()} for batch in loader]
        results[method or "no_workers"] = batches
    print(json.dumps(results))
