"""How a mixture finds, pins and reads its sources."""

import shutil
from pathlib import Path

import pytest

import shardmill
from shardmill.common.errors import CorruptFileError, PartitionMissingError, UsageError
from tests.mixture.support import build_mixture, build_source, make_mix_settings, read_documents
from tests.support.data import corrupt_file, make_texts
from tests.support.pipeline import Run


@pytest.fixture
def partitions(project):
    """Each has three documents of two tokens."""
    return [Path(build_source(project, "web", list(texts), name)) for name, texts in {"1": "abc", "2": "def"}.items()]


def build_from(project, release, tokens=6, **settings):
    return build_mixture(project, tokens, {"web": {"release": release, "weight": 1}}, **settings)


def get_latest(partition):
    return partition / (partition / "LATEST").read_text().strip()


@pytest.mark.parametrize("pattern", ["web/*", "*/*", "web/*/LATEST", "web/?/"])
def test_pattern_takes_each_latest_but_not_the_mixture_itself(project, partitions, pattern, caplog):
    (partitions[0].parent / "3").mkdir()
    first, second = (build_from(project, f"store/releases/{pattern}", 12) for _ in range(2))
    assert sorted(first.read_texts()) == list("abcdef") and first.version == second.version
    assert first.manifest["mix"]["web"]["versions"] == [get_latest(partition).name for partition in partitions]
    assert "have no LATEST yet, and are left out" in caplog.text


def test_all_names_of_one_release_give_one_version(project, partitions):
    version = get_latest(partitions[0])
    copy = shutil.copytree(version, project.directory / "[copy] *")
    locations = [str(partitions[0]), str(version), str(copy), [str(version), f"{partitions[0]}/LATEST"]]
    assert len({build_from(project, location).version for location in locations}) == 1


def test_plan_pins_versions_and_the_mixture_outlives_its_sources(project, partitions):
    run = Run(project, **make_mix_settings(6, {"web": {"release": str(partitions[0]), "weight": 1}}))
    build_source(project, "web", list("xyz"), "1")
    pinned, updated = run.publish_release(), build_from(project, str(partitions[0]))
    assert (sorted(pinned.read_texts()), sorted(updated.read_texts())) == (list("abc"), list("xyz"))
    shutil.rmtree(partitions[0].parent)
    assert "work/shuffled" in project.run_command("gc", "store", "--older-than", "0").stdout
    assert "match the manifest" in project.run_command("verify", pinned.path).stdout
    files = (path for path in pinned.path.rglob("*") if path.is_file())
    assert not [path for path in files if str(project.directory).encode() in path.read_bytes()]


def test_gc_keeps_what_a_running_mixture_needs(project):
    build_source(project, "web", {"train": make_texts(50), "test": ["a"]}, tokenize=None)
    project.run_command("gc", "store", "--older-than", "0")
    run = Run(project, **make_mix_settings(500, {"web": 1}))
    run.run_task("subset")
    before = project.list_work_files()
    project.run_command("gc", "store", "--older-than", "0")
    assert project.list_work_files() == before


def test_partitioned_mixture_reads_the_same_partition(project, partitions):
    settings = make_mix_settings(6, {"web": {"release": "store/releases/web/{partition}", "weight": 1}})
    location = project.run_direct("2", **settings)
    assert sorted(row["text"] for row in shardmill.open_release(location).documents()) == list("def")
    with pytest.raises(PartitionMissingError):
        project.run_direct("3", **settings)


def test_mixture_can_be_a_source(project):
    build_source(project, "web", {"train": list("abc"), "test": ["z"]})
    build_mixture(project, 6, {"web": 1}, name="inner")
    release = build_mixture(project, 6, {"inner": 1})
    assert {(row["text"], row["mix_source"]) for row in release.read_rows("test_web_inner")} == {("z", "inner")}


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("store/releases/web", "is not a release.* subdirectories are 1, 2"),
        ("store/releases/missing/*", "matches no release"),
        ("store/releases/*", "matches no release.* neither manifest.json nor LATEST"),
        ("store/releases/web/1/*", "includes both .* so their documents would repeat"),
        ("store/releases/mixed/all", "own output"),
        ("store/releases/tests/all", "has no train split, only test"),
    ],
)
def test_wrong_location_is_refused(project, partitions, location, cause):
    build_source(project, "web", list("xyz"), "1")
    build_source(project, "tests", {"test": ["a"]})
    build_from(project, str(partitions[0]))
    with pytest.raises(UsageError, match=f"mix.sources.web.release: .*{cause}"):
        build_from(project, location)


def test_held_out_splits_with_one_name_are_refused(project):
    source = {"release": build_source(project, "web", {"train": ["a"], "test": ["b"]}), "weight": 1}
    with pytest.raises(UsageError, match="would both become the split test_a_b"):
        build_mixture(project, 2, {"a-b": source, "a_b": source})


@pytest.mark.parametrize("path", ["megatron/train/00000.bin", "megatron/train/00000.idx", "text/train/00000.parquet"])
@pytest.mark.parametrize("damage", [corrupt_file, Path.unlink])
def test_corrupt_source_file_is_never_copied(project, path, damage):
    damage(get_latest(Path(build_source(project, "web", make_texts(50)))) / path)
    with pytest.raises(CorruptFileError, match=f"{path}: is corrupt"):
        build_mixture(project, 100, {"web": 1})
    assert not (project.store / "releases/mixed").exists()


def test_valid_text_file_with_other_content_is_never_copied(project, partitions):
    first, second = (get_latest(partition) / "text/train/00000.parquet" for partition in partitions)
    assert first.stat().st_size == second.stat().st_size
    second.replace(first)
    with pytest.raises(CorruptFileError, match="SHA-256 differs"):
        build_from(project, str(partitions[0]))


def test_mixtures_with_one_pattern_do_not_include_each_other(project, partitions):
    releases = [build_from(project, "store/releases/*/*", 12, name=name) for name in ("a", "b", "a")]
    assert releases[0].version == releases[2].version and sorted(releases[1].read_texts()) == list("abcdef")


def test_sources_and_store_in_azure_give_the_same_files(project, container):
    root, texts = f"az://{container.container_name}", {"train": make_texts(300), "test": make_texts(9, 1)}
    for store in ("store", root):
        build_source(project, "web", texts, "1", store=store)
        build_source(project, "web", make_texts(99, 2), "2", store=store, tokenize=None)
    expected = build_from(project, "store/releases/web/*", 20_000)
    settings = make_mix_settings(20_000, {"web": {"release": f"{root}/releases/web/*", "weight": 1}}, store=root)
    actual = shardmill.open_release(project.run_direct(**settings))
    assert (actual.version, actual.manifest["files"]) == (expected.version, expected.manifest["files"])
    assert len(read_documents(expected)) == len(list(actual.documents()))
