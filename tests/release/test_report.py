"""report.html, read in Chromium."""

import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from shardmill.curation.histograms import Thresholds, create_histogram, describe_histogram
from shardmill.selection.comparisons import find_comparisons
from tests.mixture.support import build_mixture, build_source
from tests.support.data import make_texts
from tests.support.project import Project

pytestmark = pytest.mark.slow
MARKUP = "</div><body><script>alert(1)</script><img src=x>"
SCORER = "def score(texts): return list(map(len, texts))"


@pytest.fixture(scope="module")
def open_report():
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(color_scheme="dark")

        def open_page(release, width=400):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto((release.path / "report.html").as_uri())
            return page

        yield open_page


def read_samples(page):
    """Returns the texts by heading."""
    samples = {}
    for sample in page.locator(".sample").all():
        heading = sample.locator("xpath=preceding-sibling::h3[1]").text_content()
        samples.setdefault(heading, []).append(sample.locator("div.text").text_content())
    return samples


def read_figure(page, signal):
    """Returns the caption, and the counts of each bin that has any."""
    figure = page.locator("figure", has=page.get_by_text(signal, exact=True))
    titles = (item.get_attribute("title") for item in figure.locator(".bins div:has(span)").all())
    return " ".join(figure.locator("figcaption").inner_text().split()), list(titles)


def test_samples_are_evenly_spaced_in_each_split_and_cost_one_row_group_each(project, open_report, monkeypatch):
    project.write_shard("a.jsonl", make_texts(1000))
    settings = {"splits": {"test": "20%"}, "shuffle": True, "publish": {"shard_size": "5kB"}}
    release = project.build_release(**settings)
    expected = {split: release.read_texts(split) for split in ("train", "test")}
    expected = {
        name: [texts[len(texts) * index // 10] for index in (1, 3, 5, 7, 9)] for name, texts in expected.items()
    }
    assert read_samples(open_report(release)) == expected
    assert len(release.manifest["files"]) > 10

    shutil.rmtree(release.path)
    calls, read_row_group = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda *args, **kwargs: calls.append(1) or read_row_group(*args, **kwargs)
    )
    assert read_samples(open_report(project.build_release(**settings))) == expected
    assert len(calls) == 10


def test_long_sample_expands_and_stays_text(project, open_report):
    text = f"{MARKUP} ann@mail.ru " + "word " * 5000
    project.write_shard("a.jsonl", [text])
    release = project.build_release(steps=["redact"])
    page, source = open_report(release), (release.path / "report.html").read_text()
    assert source.count("<body>") == 1 and "mail.ru" not in source and not page.locator("script, img").count()
    assert not page.locator("div.text").is_visible()
    page.locator("summary").click()
    assert page.locator("div.text").inner_text() == release.read_texts()[0][:20_000]
    assert page.get_by_text("The first 20,000 characters.").is_visible()


def test_mixture_shows_drawn_documents_and_shares_of_each_source(project, open_report):
    shared = make_texts(30, 3)
    build_source(project, "web", make_texts(3000, 0))
    build_source(project, "rare", make_texts(3000, 1))
    build_source(project, "small", {"train": [*shared, *make_texts(4, 2)], "test": shared})
    sources = {"web": 89.9, "rare": 0.1, "small": {"weight": 10, "max_repeats": 500}}
    release = build_mixture(project, 30_000, sources)
    page, rows = open_report(release), release.read_rows()
    samples = read_samples(page)
    assert set(samples.pop("test_small, from small")) <= set(shared)
    assert list(samples) == [f"train, from {name}" for name in sources]
    for name, texts in zip(sources, samples.values(), strict=True):
        assert len(set(texts)) == len(texts) and set(texts) <= {
            row["text"] for row in rows if row["mix_source"] == name
        }
    share = release.manifest["mix"]["web"]["tokens"] / release.manifest["splits"]["train"]["tokens"]
    assert page.locator("tbody tr").first.inner_text().split()[:3] == ["web", "89.9%", f"{share:.1%}"]
    assert page.evaluate("document.documentElement.scrollWidth") == 400


@pytest.mark.parametrize("action", ["drop", "tag"])
def test_signal_histogram_sums_all_parts_and_passes_values_on_a_threshold(project, open_report, action):
    for name, word_counts in {"a": [29, 30, 40], "b": [19, 40, 41, 900]}.items():
        project.write_shard(f"{name}.jsonl", [" ".join(["the", "and", *["word"] * (n - 2)]) for n in word_counts])
    steps = [{"gopher_quality": {"min_words": 30, "max_words": 40, "max_hash_ratio": None, "action": action}}]
    page = open_report(project.build_release(steps=steps))
    assert read_figure(page, "word_count") == (
        "word_count 57.1% under 30 or over 40: 4 of 7",
        ["10 to 20: 1, of which 1 outside", "20 to 50: 5, of which 2 outside", "500 to 1,000: 1, of which 1 outside"],
    )
    assert not page.locator("figure", has_text="hash_ratio").count()
    assert page.get_by_text("it only tags").count() == (action == "tag")


def test_histogram_names_the_documents_whose_signal_was_skipped(project, open_report):
    project.write_shard("a.jsonl", ["line\n" * 9, " ".join(f"word{index}" for index in range(99))])
    page = open_report(project.build_release(steps=["gopher_repetition"]))
    assert read_figure(page, "duplicate_line_fraction")[0].endswith("50.0% over 0.3: 1 of 2")
    assert read_figure(page, "top_2gram_fraction")[0].endswith("0 of 1 not measured for 1 that failed an earlier rule")


def test_steps_before_a_cached_slow_step_keep_their_histograms(project, open_report):
    project.write_shard("a.jsonl", ["This is an English sentence about the weather in the north.", "1234"])
    (project.directory / "edits.py").write_text("def keep(texts): return texts")
    steps = [{"language": {"action": "tag"}}, {"transform": "edits:keep"}]
    project.build_release(steps=steps)
    page = open_report(project.build_release(steps=[*steps, "normalize"]))
    assert read_figure(page, "score")[0] == "score 50.0% under 0.65: 1 of 2"


@pytest.mark.parametrize(
    ("minimum", "maximum", "is_integer"),
    [(None, 0.11, False), (0.12, None, False), (3, 10, False), (None, 1, False), (None, 0, True), (7, 2**61, True)],
)
def test_outside_count_is_exact_next_to_each_threshold(minimum, maximum, is_integer):
    limits = np.array([limit for limit in (minimum, maximum) if limit is not None], float)
    values = np.concatenate([limits, np.nextafter(limits, 0), np.nextafter(limits, np.inf), [0, 1e30, np.nan]])
    histogram = describe_histogram(create_histogram(values, Thresholds(minimum, maximum, is_integer)))
    expected = np.sum(values < (minimum or 0)) + np.sum(values > (np.inf if maximum is None else maximum))
    assert [*map(sum, histogram["counts"]), histogram["skipped"]] == [len(values) - 1, expected, 1]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("Edu>=2 AND edu < 4.5\n", [("edu", ">=", 2), ("edu", "<", 4.5)]),
        ("edu > 2 AND edu < 4 OR size > 1", []),
        ("NOT edu > 2", []),
        ("edu > 2 * size", []),
    ],
)
def test_only_necessary_comparisons_become_thresholds(condition, expected):
    assert list(find_comparisons({"rule": condition})) == expected


@pytest.fixture(scope="module")
def scored_release(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("report"))
    texts = ["casino", *("a" * length for length in range(10, 111))]
    project.write_shard("n" * 100 + ".jsonl", [{"text": text, "site": "s" * 90 + str(len(text) % 2)} for text in texts])
    (project.directory / "scores.py").write_text(SCORER)
    return project.build_release(
        schema={"fields": {"site": "string"}},
        steps=[{"blocklist": {"words": ["casino"]}}, {"gopher_repetition": {"action": "tag"}}],
        scorers={"size": "scores:score"},
        where={"long_enough": "size >= 35"},
        dedup="exact",
    )


def test_score_histogram_has_the_threshold_of_where(scored_release, open_report):
    page = open_report(scored_release)
    assert scored_release.counts["dropped"]["where"] == 25
    assert page.get_by_text("24.8% fail it, 25 of the 101 after steps").is_visible()
    assert page.get_by_label("Documents by size").locator("i").get_attribute("style") == "left:25.00%"


def test_composition_names_the_stage_that_it_compares_with(scored_release, open_report):
    note = open_report(scored_release).locator("h2:text('Composition by site') + p").inner_text()
    assert re.search("“After steps” is the 101 documents .* last step kept.* before where, dedup and subset", note)


@pytest.mark.parametrize("width", [400, 820])
def test_narrow_page_has_no_horizontal_scroll_or_crushed_cell(scored_release, open_report, width):
    page = open_report(scored_release, width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    widths = page.locator("td:first-child").evaluate_all("cells => cells.map(cell => cell.offsetWidth)")
    assert min(widths) >= 100
