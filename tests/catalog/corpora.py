"""Builds the releases that the catalog's tests open."""

import io
import json
from types import SimpleNamespace

import pyarrow.parquet as pq
import yaml

from shardmill.pipeline.direct import run_direct
from tests.support.data import encode_jsonl, get_small_tokenizer_directory, make_pile_records

MARKUP = "</div></pre><script>document.title='ran'</script><img src=x>"
ADDRESS = "private.person@corporation.org"
LONG_TEXT = " ".join(f"word{index}" for index in range(16_000))
LONG_RECORD = '{"text": "' + "truncated " * 1000 + "end"
ARTICLE = " ".join(f"term{index}" for index in range(200))
PARAGRAPHS = [
    "A water mill takes its power from a stream. A weir raises the level, a channel leads the water to the wheel, and "
    "wooden gears turn the upper stone about a hundred times a minute. The miller sets the gap between the stones by "
    "hand, and judges the flour by rubbing it between finger and thumb.",
    "Wheat should rest for some weeks after the harvest before it is ground. Grain that is too damp clogs the stones, "
    "and grain that is too dry shatters, so that the bran cannot be sifted out. Most mills therefore add a little "
    "water on the day before, and leave the grain in a bin overnight.",
]
PILE_SETTINGS = {
    "steps": ["normalize", {"blocklist": {"words": "words.txt"}}, {"redact": ["email", "ip"]}],
    "where": {"long_enough": "text_bytes > 12"},
    "dedup": "minhash",
    "splits": {"validation": "10%"},
    "publish": {"shard_size": "4kB"},
    "schema": {"max_bad": "5%"},
}


class CatalogData:
    def __init__(self, directory, container):
        self.directory, self.container = directory, container
        self.store = f"az://{container.container_name}"

    def write_shard(self, path, records, tail=""):
        (file := self.directory / "raw" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(encode_jsonl(records) + tail.encode())

    def write_corpus(self, name, **settings):
        settings = {"name": name, "source": f"raw/{name}", "store": self.store, **settings}
        (file := self.directory / f"{name}.yaml").write_text(yaml.safe_dump(settings))
        return file

    def build_release(self, name, partition=None, trial_records=None, **settings):
        location = run_direct(self.write_corpus(name, **settings), partition, trial_records)
        *_, partition, version = location.split("/")
        url = f"shardmill/shardmill_{name}/{partition}/{version}/"
        return SimpleNamespace(location=location, version=version, url=url, title=f"{name}/{partition}/{version}")

    def read_file(self, release, path):
        return self.container.download_blob(f"releases/{release.title}/{path}").readall()

    def read_texts(self, release, split):
        files = json.loads(self.read_file(release, "manifest.json"))["files"]
        paths = [file["path"] for file in files if file["path"].startswith(f"text/{split}/")]
        return [
            text
            for path in paths
            for text in pq.read_table(io.BytesIO(self.read_file(release, path)))["text"].to_pylist()
        ]

    def build_pile(self):
        """Returns the last of three versions, with the `first` and a `trial` between them."""
        texts = [ARTICLE, f"{ARTICLE} appendix", "a forbidden sentence", "tiny", LONG_TEXT, "two lines\r\nof some text"]
        texts += [f"write to {ADDRESS} or 8.8.8.8\r\nor 2a00:1450::64 today", f"forbidden for {ADDRESS}"]
        self.write_shard(
            "pile/b.jsonl", [*({"text": text} for text in texts), *make_pile_records(60)], f"{LONG_RECORD}\n"
        )
        self.write_shard("pile/c.jsonl", make_pile_records(60, 1))
        (self.directory / "words.txt").write_text("forbidden")
        settings = PILE_SETTINGS | {"tokenize": get_small_tokenizer_directory()}
        first, trial = self.build_release("pile", **settings), self.build_release("pile", trial_records=9, **settings)
        self.write_shard("pile/a.jsonl", [record | {"language": "en"} for record in make_pile_records(10, 2)])
        last = self.build_release("pile", **settings | {"where": {"long_enough": "text_bytes > 10"}})
        return SimpleNamespace(**vars(last), first=first, trial=trial)

    def build_forum(self):
        """Returns the second of two versions. Its texts, fields, shard names and settings have markup."""
        self.write_shard("forum/0.jsonl", make_pile_records(20))
        self.write_shard("forum/1.jsonl", make_pile_records(20, 1))
        first = self.build_release("forum")
        records = [{"text": MARKUP, MARKUP: MARKUP}] * 2 + [{"text": f"{MARKUP}\r\n"}]
        self.write_shard("forum/<img src=x>.jsonl", records, f"{MARKUP}\n")
        settings = {"steps": ["normalize"], "dedup": "exact", "where": "'<img src=x>' != ''"}
        last = self.build_release("forum", schema={"max_bad": "50%"}, **settings)
        return SimpleNamespace(**vars(last), first=first)
