"""One rank: opens a dataset and reads all of it. After each step it prints a line and waits for one on stdin."""

import sys

import shardmill


def report_and_wait(message):
    print(message, flush=True)
    sys.stdin.readline()


location, method = sys.argv[1:]
release = shardmill.open_release(location)
report_and_wait("started")
dataset = release.tokens("train", 4096) if method == "tokens" else release.texts("train", max_length=8)
report_and_wait("opened")
sampler = shardmill.Sampler(dataset, rank=0, world_size=1)
report_and_wait(sum(int(dataset[index]["input_ids"].sum()) for index in sampler))
