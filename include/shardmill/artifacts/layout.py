"""Every path in a store. `gc` removes only what `parse_path` or `is_partial_file` recognizes."""

import re
from typing import NamedTuple

from shardmill.common.hashing import compute_digest

WORK, RELEASES, MINI_SHARDS, DEMO = "work", "releases", "mini", "demo"
#: These hold what a release leaves out, and are kept as long as it is.
QUARANTINE, SAMPLES = REJECT_GROUPS = "quarantine", "quarantine-samples"
STORE_DIRECTORIES = WORK, RELEASES, MINI_SHARDS, DEMO, *REJECT_GROUPS
PLANS = f"{WORK}/plans"
#: A plan names the artifacts of these groups itself, so they have no records.
ROOT_GROUPS = (PLANS, f"{WORK}/raw", f"{WORK}/tokenizers")
RECORD_SUFFIX = ".record"
#: A few bytes for each source version and for each published plan, never removed.
DOWNLOAD_RECORDS, PUBLISHED_PLANS = f"{WORK}/sources", f"{WORK}/built"
KEY_PATTERN, VERSION_PATTERN = "[0-9a-f]{32}", "[0-9a-f]{12}"
ARTIFACT_DIRECTORY_PATTERN = rf"({WORK}/[\w-]+|{QUARANTINE}|{SAMPLES})/({KEY_PATTERN})"

#: The files whose names do not start with their key: those of plans and quarantine, and format 1's work files.
_FIXED_NAMES = {
    QUARANTINE: r"\d+\.jsonl",
    SAMPLES: r"samples\.jsonl",
    PLANS: r"plan\.json|live|selection|failures/\d+\.json|(scores|pool|tokens)/\d+",
    "work/raw": "shard",
    "work/parts": rf"(parts|\d+|verdict-{KEY_PATTERN})\.json|\d+\.(text|ledger|rejects)\.parquet",
    "work/measures": rf"{KEY_PATTERN}\.npz",
    "work/selections": rf"selection\.json|{KEY_PATTERN}\.pieces",
    "work/minis": r"(text|jsonl)\.json|text\.(parquet|jsonl\.zst)",
    "work/tokenizers": r"tokenizer(_config)?\.json",
    "work/tokens": r"megatron\.json|tokens\.(bin|idx)|\w+-[0-9a-f]{8}\.(json|parquet|ds|ds\.index|ds\.metadata)",
}
_ARTIFACT_FILE = re.compile(rf"{ARTIFACT_DIRECTORY_PATTERN}/(.+)")
#: Left by a killed writer of a local store. A resumable download's tag has 32 digits, any other 16.
_PARTIAL_FILE = re.compile(r"(.*/)?\.[^/]+\.([0-9a-f]{16}){1,2}\.(partial|lock)")


class ArtifactKey(NamedTuple):
    kind: str
    digest: str
    #: The digests of the content that the artifact is derived from.
    inputs: tuple[str, ...] = ()

    @property
    def directory(self) -> str:
        return f"{WORK}/{self.kind}/{self.digest}"

    def get_path(self, name: str) -> str:
        """The name's prefix marks the file as shardmill's, even if its writer was killed before recording it."""
        return f"{self.directory}/{self.digest[:8]}.{name}"

    def get_quarantine_path(self, part_index: int | None = None) -> str:
        return f"{QUARANTINE}/{self.digest}" + ("" if part_index is None else f"/{part_index:05}.jsonl")

    def get_samples_path(self) -> str:
        return f"{SAMPLES}/{self.digest}/samples.jsonl"


def parse_path(path: str) -> tuple[str, str] | None:
    """Return the group, such as `work/parts`, and the digest of a file that shardmill writes into an artifact."""
    if not (match := _ARTIFACT_FILE.fullmatch(path)):
        return None
    is_known = has_key_prefix(path) or is_partial_file(path) or re.fullmatch(_FIXED_NAMES.get(match[1], ""), match[3])
    return (match[1], match[2]) if is_known else None


def has_key_prefix(path: str) -> bool:
    return bool(re.match(rf"{WORK}/[\w-]+/(\w{{8}})\w{{24}}/\1\.", path))


def is_partial_file(path: str) -> bool:
    return bool(_PARTIAL_FILE.fullmatch(path))


def get_release_path(*names: str) -> str:
    """`names` are a corpus name, then optionally a partition and a version."""
    return "/".join([RELEASES, *names])


def get_plan_path(plan_id: str) -> str:
    return f"{PLANS}/{plan_id}/plan.json"


def get_live_marker_path(plan_id: str) -> str:
    return f"{PLANS}/{plan_id}/live"


def get_starts_directory(plan_id: str) -> str:
    """It has an empty file for each run that has started the plan."""
    return ArtifactKey("plans", plan_id).get_path("starts")


def get_claims_directory(corpus_name: str) -> str:
    """It has the form of an artifact's file, so that `gc` removes what killed runs leave."""
    return ArtifactKey("claims", compute_digest(corpus_name)).get_path("partitions")


def get_outcomes_directory(corpus_name: str) -> str:
    """`gc` keeps it: a skipped partition remains a gap in the catalog."""
    return f"{WORK}/outcomes/{corpus_name}"


def get_failed_shards_directory(plan_id: str, corpus_name: str) -> str:
    """With the corpus's name in it, a plan's id gives no access to the records of another corpus in the store."""
    return ArtifactKey("plans", plan_id).get_path(f"failed-shards/{corpus_name}")


def get_download_record_path(digest: str) -> str:
    return f"{DOWNLOAD_RECORDS}/{digest}.json"


def get_partial_read_path(digest: str) -> str:
    """It records which shards or row groups a subset needs."""
    return f"{PUBLISHED_PLANS}/{digest}.json"


def get_published_version_path(plan_id: str) -> str:
    return f"{PUBLISHED_PLANS}/{plan_id}"
