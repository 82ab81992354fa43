"""Texts with a known similarity."""

import json
import pydoc_data.topics
import random
from functools import cache
from itertools import batched


def make_page(seed, word_count=200):
    rng = random.Random(seed)
    return " ".join(f"w{rng.getrandbits(32):x}" for _ in range(word_count))


def slide_page(page, word_count):
    """Drops the first `word_count` words and appends as many. Of 200 words, 10 leave a similarity of 0.9."""
    return " ".join([*page.split()[word_count:], make_page(f"{page[-30:]}{word_count}", word_count)])


@cache
def list_passages(word_count):
    """Real prose: the language reference that comes with Python."""
    words = " ".join(pydoc_data.topics.topics.values()).split()
    return list(batched(words, word_count, strict=False))[:-1]


def inspect_dropped(project, release, *arguments):
    output = project.run_command("inspect", release.path, "--dropped", *arguments).stdout
    return list(map(json.loads, output.splitlines()))
