import hashlib
import shutil

import pytest

from shardmill.common.errors import DataError, SourceChangedError, UsageError
from shardmill.common.hashing import compute_digest
from tests.support.data import make_texts
from tests.support.user_code import BARRIER_SOURCE

TEXTS = make_texts(300)
SCORER_SOURCE = """
import pathlib
from helper import SIGN

CALL_LOG = pathlib.Path(__file__).with_name("calls")
FACTOR = int(open("factor").read())
with CALL_LOG.open("a") as log:
    log.write("L")

def score_size(texts):
    with CALL_LOG.open("a") as log:
        log.write("." * len(texts))
    return [SIGN * FACTOR * len(text) for text in texts]
"""
SCORERS = {"size": {"call": "scores:score_size", "files": ["factor"]}}


@pytest.fixture(autouse=True)
def project_files(project):
    project.write_shard("a.jsonl", TEXTS[:100])
    project.write_shard("b.jsonl", TEXTS[100:])
    for name, content in {"scores.py": SCORER_SOURCE, "helper.py": "SIGN = +1", "factor": "1"}.items():
        (project.directory / name).write_text(content)


def count_calls(project):
    log = (project.directory / "calls").read_text()
    return {"loads": log.count("L"), "texts": log.count(".")}


def test_scores_become_a_column_and_a_new_threshold_reuses_them(project):
    scorers = {"size": {**SCORERS["size"], "workers": 1}}
    for threshold in (50, 100):
        rows = project.build_release(scorers=scorers, where=f"size > {threshold}").read_rows()
        assert rows == [{"text": text, "size": len(text), "extra": None} for text in TEXTS if len(text) > threshold]
    assert count_calls(project) == {"loads": 1, "texts": 300}


@pytest.mark.parametrize(
    ("file", "old", "new"), [("factor", "1", "-1"), ("helper.py", "+", "-"), ("scores.py", "[SIGN", "[-SIGN")]
)
def test_edit_to_the_code_or_a_declared_file_invalidates_scores(project, file, old, new):
    first = project.build_release(scorers=SCORERS)
    (project.directory / file).write_text((project.directory / file).read_text().replace(old, new))
    second = project.build_release(scorers=SCORERS)
    assert second.version != first.version
    assert [row["size"] for row in second.read_rows()] == [-len(text) for text in TEXTS]


@pytest.mark.parametrize("parent_directory", [".", "installed"])
@pytest.mark.parametrize("edited_file", ["__init__.py", "rules/sign.py"])
def test_edit_elsewhere_in_the_scorers_package_invalidates_scores(project, monkeypatch, parent_directory, edited_file):
    package = project.directory / parent_directory / "grading"
    (package / "rules").mkdir(parents=True)
    monkeypatch.syspath_prepend(project.directory / "installed")
    for name in ("__init__.py", "rules/sign.py"):
        (package / name).write_text("SIGN = +1")
    (package / "scores.py").write_text(
        "import grading.rules.sign\ndef score_sign(texts): return [grading.SIGN * grading.rules.sign.SIGN] * len(texts)"
    )
    scorers = {"sign": "grading.scores:score_sign"}
    assert {row["sign"] for row in project.build_release(scorers=scorers).read_rows()} == {1}
    (package / edited_file).write_text("SIGN = -1")
    assert {row["sign"] for row in project.build_release(scorers=scorers).read_rows()} == {-1}


def test_renaming_a_file_in_a_declared_directory_invalidates_scores(project):
    (project.directory / "lists").mkdir()
    (project.directory / "lists/1").touch()
    (project.directory / "scores.py").write_text(
        "import os\ndef list_names(texts): return os.listdir('lists') * len(texts)"
    )
    scorers = {"list": {"call": "scores:list_names", "files": ["lists"]}}
    assert {row["list"] for row in project.build_release(scorers=scorers).read_rows()} == {1}
    (project.directory / "lists/1").rename(project.directory / "lists/2")
    assert {row["list"] for row in project.build_release(scorers=scorers).read_rows()} == {2}


def test_declared_directory_hash_follows_symlinks_and_ignores_bytecode(project):
    for name in ("model", "v1"):
        (project.directory / name).mkdir()
    (project.directory / "model/current").symlink_to("../v1")
    (project.directory / "scores.py").write_text(
        "def read_weight(texts): return [open('model/current/weight').read()] * len(texts)"
    )
    scorers = {"weight": {"call": "scores:read_weight", "files": ["model"]}}
    for weight in (1, 2):
        (project.directory / "v1/weight").write_text(str(weight))
        release = project.build_release(scorers=scorers)
        assert {row["weight"] for row in release.read_rows()} == {weight}
    (project.directory / "model/__pycache__").mkdir()
    (project.directory / "model/__pycache__/code.pyc").touch()
    assert project.build_release(scorers=scorers).version == release.version


@pytest.mark.parametrize(
    "code",
    [
        "SIGN = pickle.loads(PICKLE)\ndef score_sign(texts): return [SIGN]",
        "def score_sign(texts): return [pickle.loads(PICKLE)]",
    ],
)
def test_module_imported_only_by_a_pickle_must_be_declared(project, code):
    (project.directory / "scores.py").write_text(f"import pickle\nPICKLE = b'chelper\\nSIGN\\n.'\n{code} * len(texts)")
    for _ in range(2):
        with pytest.raises(UsageError, match=r"helper\.py without an `import`"):
            project.build_release(scorers={"sign": "scores:score_sign"})
    for sign in ("+1", "-1"):
        (project.directory / "helper.py").write_text(f"SIGN = {sign}")
        rows = project.build_release(
            scorers={"sign": {"call": "scores:score_sign", "files": ["helper.py"]}}
        ).read_rows()
        assert {row["sign"] for row in rows} == {int(sign)}


def test_file_edited_after_the_plan_caches_no_scores_under_its_old_hash(project, monkeypatch):
    (project.directory / "scores.py").write_text("def score_size(texts): return [open('factor').read()] * len(texts)")
    with monkeypatch.context() as patch, pytest.raises(SourceChangedError, match="The scorer size"):
        patch.setattr(
            "shardmill.pipeline.context.PlanContext.mark_live", lambda _: (project.directory / "factor").write_text("2")
        )
        project.build_release(scorers=SCORERS)
    (project.directory / "factor").write_text("1")
    assert {row["size"] for row in project.build_release(scorers=SCORERS).read_rows()} == {1}


def test_truncated_scores_are_recomputed(project):
    expected = project.build_release(scorers=SCORERS).read_rows()
    for file in project.store.glob("work/measures/*/*.parquet"):
        file.write_bytes(file.read_bytes()[:-30])
    assert project.build_release(scorers=SCORERS, where="size > 0").read_rows() == expected


def test_fingerprint_is_unchanged_by_the_keys_that_do_not_affect_scores(project):
    (project.directory / "scores.py").write_text("def score_size(texts): return map(len, texts)")
    file_hash = hashlib.sha256((project.directory / "scores.py").read_bytes()).hexdigest()
    first = project.build_release(scorers={"size": "scores:score_size"})
    assert first.manifest["scorers"] == {"size": compute_digest("scores:score_size", [("scores", file_hash)])}
    assert first.manifest["settings"]["scorers"] == {"size": {"call": "scores:score_size", "files": []}}
    second = project.build_release(scorers={"size": {"call": "scores:score_size", "workers": 3, "timeout": "1m"}})
    assert second.version == first.version


@pytest.mark.parametrize(
    "result",
    ["numpy.array(sizes, 'float32')", "list(numpy.array(sizes))", "pyarrow.array(sizes)", "map(Decimal, sizes)"],
)
def test_scores_may_be_any_sequence_of_numbers(project, result):
    (project.directory / "scores.py").write_text(
        "import numpy, pyarrow\nfrom decimal import Decimal\n"
        f"def score_size(texts):\n    sizes = list(map(len, texts))\n    return {result}"
    )
    assert [row["size"] for row in project.build_release(scorers=SCORERS).read_rows()] == list(map(len, TEXTS))


def test_tiny_shards_are_scored_concurrently(project):
    (project.directory / "scores.py").write_text(
        BARRIER_SOURCE + "def get_pid(texts): return [wait_for_peer()] * len(texts)"
    )
    release = project.build_release(scorers={"pid": {"call": "scores:get_pid", "workers": 2, "timeout": 60}})
    assert len({row["pid"] for row in release.read_rows()}) == 2


def test_top_scores_only_its_pool_which_is_the_sample_of_that_size(project):
    def build_top_release(pool_size):
        return project.build_release(
            scorers=SCORERS, subset={"method": "top", "by": "size", "documents": 10, "pool": pool_size, "seed": 3}
        )

    pool = project.build_release(subset={"documents": 60, "seed": 3}).read_texts()
    longest_texts = sorted(pool, key=len, reverse=True)[:10]
    assert build_top_release(60).read_texts() == [text for text in TEXTS if text in longest_texts]
    assert count_calls(project)["texts"] == 60
    build_top_release(100)
    assert count_calls(project)["texts"] == 100


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "return 1 / 0",
            r'failed\.\nTraceback.*\n  File ".*scores\.py", line 2, in score_size\n(.*\n)*ZeroDivisionError',
        ),
        ("raise SystemExit", "failed(.*\n)*SystemExit"),
        ("return [1.0]", "returned 1 scores for 100 texts"),
        ("return [[0.1, 0.9]] * len(texts)", "returned a sequence of length 2 for a text"),
        ("return ['high'] * len(texts)", "type str that is not a number"),
        ("return 0.5", "type float. It must return a list"),
        ("import os; os._exit(3)", "crashed: its process exited with status 3"),
        ("return [float('nan')] * len(texts)", "returned NaN"),
        ("return [None] * len(texts)", "returned NaN or None"),
    ],
)
def test_scorer_that_violates_its_contract_raises_an_error_naming_the_shard(project, body, cause):
    (project.directory / "scores.py").write_text(f"def score_size(texts):\n    {body}\n")
    (project.raw_directory / "b.jsonl").unlink()
    with pytest.raises(DataError, match=rf"a\.jsonl: the scorer size .*{cause}"):
        project.build_release(scorers=SCORERS)


def test_failure_in_a_large_shard_stops_the_shards_that_wait_for_it(project):
    for name in "ab":
        project.write_shard(f"{name}.jsonl", [name * 1_100_000])
    (project.directory / "scores.py").write_text("def score_size(texts): open('calls', 'a').write('.'); 1 / 0")
    with pytest.raises(DataError, match="ZeroDivisionError"):
        project.build_release(scorers={"size": {"call": "scores:score_size", "workers": 2}})
    assert count_calls(project)["texts"] == 1


def test_scorer_that_hangs_raises_an_error_naming_the_shard(project):
    (project.directory / "scores.py").write_text(
        "import time\ndef score_size(texts): return [0] * 100 if len(texts) == 100 else time.sleep(600)"
    )
    project.write_shard("b.jsonl", TEXTS[:7])
    with pytest.raises(DataError, match=r"b\.jsonl: the scorer size timed out after 2 s"):
        project.build_release(scorers={"size": {"call": "scores:score_size", "timeout": "2s"}})


@pytest.mark.parametrize(
    ("scorer", "cause"),
    [
        ("missing_module:score_size", "no module missing_module"),
        ("scores:other", "(?s)scorers.size: cannot load scores:other.*no attribute 'other'"),
        ("scores:FACTOR", "FACTOR is of type int, not a function"),
        ({"call": "scores:score_size", "files": "missing_file"}, "missing_file does not exist"),
    ],
)
def test_scorer_that_cannot_be_loaded_is_rejected_at_plan_time(project, scorer, cause):
    with pytest.raises(UsageError, match=cause):
        project.build_release(scorers={"size": scorer})


def test_deleted_scores_are_recomputed(project):
    expected = project.build_release(scorers=SCORERS).read_rows()
    for artifact_type in ("measures", "minis"):
        shutil.rmtree(project.store / "work" / artifact_type)
    assert project.build_release(scorers=SCORERS, name="other").read_rows() == expected


def test_split_outside_the_pool_is_published_with_its_scores(project):
    source = {"uri": {"train": "raw/b.jsonl", "test": "raw/a.jsonl"}}
    release = project.build_release(
        source=source, scorers=SCORERS, subset={"method": "top", "by": "size", "documents": 5, "pool": 9}
    )
    assert [row["size"] for row in release.read_rows("test")] == list(map(len, TEXTS[:100]))
