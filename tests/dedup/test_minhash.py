import random
import re

import numpy as np
import pytest

from shardmill.common.errors import UsageError
from shardmill.config.corpus_file import load_corpus
from shardmill.dedup import groups
from tests.dedup.pages import inspect_dropped, list_passages, make_page, slide_page
from tests.support.pipeline import Run
from tests.support.project import Project
from tests.support.similarity import compute_similarity, edit_words, measure_accuracy

PAGE = make_page("page")
INDEXED = {"schema": {"fields": {"index": "int"}}}


def write_versions(project, version_count=8, shard_count=5):
    """Each version edits a random earlier one, so there are chains, and pairs of every similarity."""
    rng, texts = random.Random(0), []
    for passage in list_passages(150):
        versions = [passage]
        while len(versions) < version_count:
            versions.append(edit_words(rng.choice(versions), rng.choice([0, 1, 1, 1, 2, 3, 9]), rng))
        texts += map(" ".join, versions)
    rng.shuffle(texts)
    for shard, indexes in enumerate(np.array_split(range(len(texts)), shard_count)):
        project.write_shard(f"{shard:02}.jsonl", [{"text": texts[index], "index": index} for index in indexes.tolist()])
    return texts


@pytest.mark.parametrize(("threshold", "high", "low"), [(0.8, 0.9, 0.6), (0.5, 0.65, 0.3), (0.92, 0.98, 0.8)])
def test_similar_pairs_lose_a_member_and_each_removal_has_a_kept_match(project, threshold, high, low):
    texts = write_versions(project)
    release = project.build_release(dedup={"method": "minhash", "threshold": threshold}, **INDEXED)
    is_kept = np.isin(range(len(texts)), [row["index"] for row in release.read_rows()])
    pair_count, missed_count, false_count = measure_accuracy(texts, is_kept, high, low)
    assert pair_count > 400 and missed_count <= pair_count / 100 and false_count == 0
    assert release.counts["dropped"]["duplicate"] == len(texts) - len(set(texts)) == release.manifest["duplicates"]
    cluster_sizes = release.manifest["dedup"]["cluster_sizes"]
    assert sum((int(size) - 1) * count for size, count in cluster_sizes.items()) == (~is_kept).sum()


def test_result_is_the_same_for_any_threads_memory_shards_and_batches(tmp_path, monkeypatch):
    def list_kept(release):
        return [row["index"] for row in release.read_rows()], release.manifest["dedup"]

    first, second = Project(tmp_path / "first"), Project(tmp_path / "second")
    write_versions(first, shard_count=1)
    write_versions(second, shard_count=13)
    monkeypatch.setenv("SHARDMILL_THREADS", "3")
    expected = list_kept(first.build_release(dedup="minhash", **INDEXED))
    monkeypatch.setenv("SHARDMILL_THREADS", "1")
    monkeypatch.setenv("SHARDMILL_MEMORY", "2MB")
    run = Run(second, dedup="minhash", **INDEXED)
    for listing_task, mapped_task in (("dedup_group", "dedup_sign"), ("dedup_split", "dedup_compare")):
        item_count = len(run.run_task(listing_task).items)
        assert item_count > 2
        for index in reversed(range(item_count)):
            run.run_task(mapped_task, slice(index, index + 1))
    assert list_kept(run.publish_release()) == expected


def test_chain_does_not_remove_a_document_that_matches_only_removed_ones(project):
    chain = [PAGE]
    while len(chain) < 60:
        chain.append(slide_page(chain[-1], 6))
    project.write_shard("a.jsonl", chain)
    kept = project.build_release(dedup="minhash").read_texts()
    assert 10 < len(kept) < 25 and kept[0] == PAGE
    assert all(max(compute_similarity(text, other) for other in kept) > 0.7 for text in chain)


def test_held_out_split_wins_and_then_the_earlier_document(project):
    other = make_page("other")
    project.write_shard("a.jsonl", [slide_page(PAGE, 2), other, slide_page(other, 2), slide_page(PAGE, 2)])
    project.write_shard("z.jsonl", [PAGE, slide_page(PAGE, 3)])
    release = project.build_release(source={"uri": {"train": "raw/a.jsonl", "test": "raw/z.jsonl"}}, dedup="minhash")
    assert (release.read_texts(), release.read_texts("test")) == ([other], [PAGE])
    assert release.counts["dropped"] == {"duplicate": 1, "near_duplicate": 3}
    assert release.manifest["dedup"]["cluster_sizes"] == {"2": 1, "4": 1}
    assert [source["duplicates"] for source in release.manifest["sources"]] == [3, 1]
    samples = inspect_dropped(project, release)
    assert [(item["reason"], item["uri"], item["line"], item["kept"]) for item in samples] == [
        ("duplicate", "a.jsonl", 4, kept_page := {"uri": "z.jsonl", "line": 1, "text": PAGE}),
        ("near_duplicate", "a.jsonl", 1, kept_page),
        ("near_duplicate", "a.jsonl", 3, {"uri": "a.jsonl", "line": 2, "text": other}),
        ("near_duplicate", "z.jsonl", 2, kept_page),
    ]
    assert len(inspect_dropped(project, release, "near_duplicate")) == 3


def test_document_of_under_five_words_is_removed_only_as_an_exact_duplicate(project):
    short = ["one two three four", "One two three four", "one two three four !", "!!!", "???", "🙂 " * 9, "🙃 " * 9]
    project.write_shard("a.jsonl", [*short, short[0], "one two three four five", "One, two, three, four, FIVE!"])
    release = project.build_release(dedup="minhash")
    assert release.read_texts() == [*short, "one two three four five"]
    assert release.counts["dropped"] == {"duplicate": 1, "near_duplicate": 1}


@pytest.mark.parametrize(
    "code_points", [range(0x4E00, 0x5000), range(0x3041, 0x3094), range(0xE01, 0xE2F), range(0xA98F, 0xA9B2)]
)
def test_script_without_spaces_is_compared_by_character(project, code_points):
    rng = random.Random(0)
    texts = ["".join(map(chr, rng.choices(code_points, k=300))) for _ in range(20)]
    copies = [f"{text[:99]}、{text[100:200]}\n{text[200:]}。" for text in texts]
    project.write_shard("a.jsonl", texts + copies)
    assert project.build_release(dedup="minhash").read_texts() == texts


def test_document_that_fails_where_removes_no_other_and_subset_follows_dedup(project):
    (project.directory / "scores.py").write_text("def is_first(texts): return [text[0] == '!' for text in texts]\n")
    others = [make_page(seed) for seed in range(3)]
    project.write_shard("a.jsonl", [f"!{PAGE}", PAGE, slide_page(PAGE, 1), *others])
    settings = {
        "scorers": {"flag": "scores:is_first"},
        "where": "flag = 0",
        "subset": {"method": "head", "documents": 2},
    }
    release = project.build_release(dedup="minhash", **settings)
    assert release.read_texts() == [PAGE, others[0]]
    assert release.counts["dropped"] == {"where": 1, "near_duplicate": 1, "subset": 2}


def test_many_copies_of_a_page_give_a_bounded_number_of_edges_and_are_reported(project):
    rng, words = random.Random(0), make_page(0, 400).split()
    project.write_shard("a.jsonl", [" ".join(edit_words(words, 1, rng)) for _ in range(4000)])
    release = project.build_release(dedup="minhash")
    assert release.counts["published"] == 1
    assert sum(path.stat().st_size for path in project.store.glob("work/edges/*/*")) < 4000 * 2000
    assert (count := release.manifest["dedup"]["truncated_buckets"]) >= 10
    assert f"may remain: {count}." in (release.path / "report.html").read_text()


def test_pages_of_one_template_are_kept_and_their_copies_are_found(project):
    """At a similarity of 0.55 they fill buckets past the bound, and each is compared with hundreds of others."""
    pages = [f"{PAGE} {make_page(seed, 80)}" for seed in range(6000)]
    assert 0.54 < compute_similarity(*pages[:2]) < 0.56
    project.write_shard("a.jsonl", pages + [f"{page} updated today" for page in pages[::10]])
    release = project.build_release(dedup="minhash")
    assert release.read_texts() == pages and release.manifest["dedup"]["truncated_buckets"]


def test_copies_are_removed_when_another_bucket_removes_the_first_of_them(project):
    """Each cluster follows a page that is about as similar to it as the threshold, and so matches only some of it."""
    rng, texts = random.Random(0), []
    for page in map(make_page, range(40)):
        texts += [slide_page(page, 19), *(" ".join(edit_words(page.split(), 1, rng)) for _ in range(60))]
    project.write_shard("a.jsonl", [{"text": text, "index": index} for index, text in enumerate(texts)])
    rows = project.build_release(dedup="minhash", **INDEXED).read_rows()
    pair_count, missed_count, false_count = measure_accuracy(
        texts, np.isin(range(len(texts)), [row["index"] for row in rows])
    )
    assert pair_count > 30_000 and missed_count < pair_count / 1000 and false_count == 0


def test_report_has_the_rate_of_each_source_and_the_cluster_sizes_but_no_dropped_text(project):
    project.write_shard("a.jsonl", [{"text": make_page(seed), "site": "books"} for seed in range(4)])
    copies = [{"text": f"{make_page(0)} secret{index}", "site": "<b>web"} for index in range(3)]
    project.write_shard("b.jsonl", [*copies, {"text": PAGE, "site": "<b>web"}])
    release = project.build_release(dedup="minhash", schema={"fields": {"site": "string"}})
    report = " ".join(re.sub(r"<[^>]+>", " ", (release.path / "report.html").read_text()).split())
    assert "documents removed 4 1 3 Duplicate rate by site compared removed rate &lt;b&gt;web 4 3 75.0% books" in report
    assert "by source compared removed rate b.jsonl 4 3 75.0% a.jsonl 4 0 0.0%" in report
    assert "near-duplicates 3 5" in report and "secret" not in report


def test_changed_subset_reuses_the_duplicates_and_a_new_shard_signs_only_itself(project, monkeypatch):
    monkeypatch.setattr(groups, "DOCUMENT_BYTES", 10**7)
    project.write_shard("a.jsonl", [PAGE, slide_page(PAGE, 1), make_page(0)])
    project.build_release(dedup="minhash")
    before = project.list_work_files()
    project.build_release(dedup="minhash", subset={"documents": 1})
    assert project.list_rewritten_kinds(before) == {"selections", "minis"}
    project.write_shard("b.jsonl", [slide_page(PAGE, 2)])
    assert project.build_release(dedup="minhash").counts["dropped"] == {"near_duplicate": 2}
    assert len(list(project.store.glob("work/signatures/*"))) == 2


def test_exact_imports_no_numba(project):
    project.write_shard("a.jsonl", ["a", "a"])
    project.write_corpus_file(dedup="exact")
    imports = project.run_command("run", "corpus.yaml", "--direct", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "shardmill.dedup.exact" in imports and "llvmlite" not in imports


def test_equal_settings_give_one_version(project):
    project.write_shard("a.jsonl", [PAGE])
    spellings = ["minhash", "MinHash", {"method": "minhash", "threshold": "80%", "against": []}]
    assert len({project.build_release(dedup=value).version for value in spellings}) == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("minhsh", "Did you mean `minhash`"),
        ({"threshold": 0.9}, "dedup.method: required"),
        ({"method": "minhash", "threshold": 80}, "write 80%"),
        ({"method": "minhash", "threshold": 0.1}, "from 0.3 to 1"),
        ({"method": "exact", "threshold": 0.9}, "only for `method: minhash`"),
        ({"method": "none", "against": "a"}, "only for `method: exact` or `minhash`"),
        ({"method": "exact", "against": "earlier"}, "has no {partition}"),
        ({"method": "exact", "against": "hf://datasets/a/b"}, "or a release in a directory"),
    ],
)
def test_invalid_setting_is_refused(project, value, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load_corpus(project.write_corpus_file(dedup=value))
