"""The catalog in Chromium."""

import json
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from shardmill.common.errors import DataError
from tests.catalog.corpora import ADDRESS, ARTICLE, LONG_RECORD, LONG_TEXT, PARAGRAPHS
from tests.support.data import make_pile_records
from tests.support.project import Project


def click_link(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=isinstance(name, str)).first.click()


def click_button(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).first.click()


def list_texts(page):
    return page.locator(".content").all_text_contents()


def list_partitions(page):
    return page.locator("td:first-child b").all_text_contents()


def list_pages(release):
    comparison = f"../../compare?a={release.first.title}&b={release.title}"
    paths = ["../../../", "../../", "../", "", "documents", "samples", "quarantine", "report", comparison]
    return [release.url + path for path in paths]


def test_menu_leads_to_a_release_and_its_report_and_back(page, pile):
    page.goto("")
    page.get_by_role("link", name="Catalog").click()
    catalog = page.frame_locator("iframe")
    catalog.get_by_role("link", name=pile.version, exact=True).click()
    expect(catalog.get_by_role("heading", level=1)).to_have_text(f"pile / all / {pile.version} LATEST")
    catalog.get_by_role("link", name="Report").click()
    expect(catalog.get_by_role("heading", name="Expectations")).to_be_visible()
    catalog.get_by_role("link", name="Catalog").click()
    expect(catalog.get_by_role("heading", level=1)).to_have_text("Catalog")


def test_copied_code_loads_the_release(page, data, pile):
    page.context.grant_permissions(["clipboard-read"])
    page.goto(pile.url)
    page.locator("section", has_text="Load it with datasets").get_by_role("button", name="Copy").click()
    exec(page.evaluate("navigator.clipboard.readText()"), variables := {})
    assert [row["text"] for row in variables["dataset"]] == data.read_texts(pile, "train")
    for title in ("Trainer", "Megatron-LM"):
        expect(page.locator("section", has_text=f"Load it with {title}")).to_contain_text(pile.location)
    expect(page.locator("section", has_text="long_enough: text_bytes > 10")).to_be_visible()


def test_release_links_to_its_neighbors_and_a_trial_is_labelled(page, pile):
    page.goto(pile.url)
    expect(page.get_by_role("link", name=f"Compare with {pile.first.version}")).to_be_visible()
    click_link(page, f"Older: {pile.trial.version}")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"pile / all / {pile.trial.version} trial")
    click_link(page, f"Newer: {pile.version}")
    assert page.url.endswith(pile.url)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_pages_of_a_split_have_each_document_in_order(page, data, pile, split):
    page.goto(pile.url)
    click_link(page, split)
    texts = list_texts(page)
    while page.get_by_role("link", name="Next").count():
        click_link(page, "Next")
        texts += list_texts(page)
    expected = data.read_texts(pile, split)
    assert texts == [f"{text[:2000]}…" if text == LONG_TEXT else text for text in expected]


def test_long_document_is_found_by_its_number_and_opens_in_full(page, data, pile):
    page.goto(f"{pile.url}documents")
    page.get_by_label("Go to number").fill(str(data.read_texts(pile, "train").index(LONG_TEXT) + 1))
    click_button(page, "Go")
    click_link(page, f"Show all {len(LONG_TEXT):,} characters")
    assert list_texts(page) == [LONG_TEXT]


def test_long_quarantined_record_expands(page, pile):
    page.goto(f"{pile.url}quarantine")
    content, is_clipped = page.locator(".content"), "element => element.scrollHeight > element.clientHeight"
    assert content.evaluate(is_clipped)
    page.get_by_text(f"Show all {len(LONG_RECORD):,} characters").click()
    assert not content.evaluate(is_clipped) and list_texts(page) == [LONG_RECORD]


def test_samples_show_what_each_rule_dropped_and_each_step_edited(page, pile):
    page.goto(pile.url)
    click_link(page, "where.long_enough")
    expect(page.get_by_role("heading", level=2)).to_have_text("Dropped by where.long_enough: text_bytes > 10")
    expect(page.locator("section", has_text="tiny").locator("header b")).to_have_text("text_bytes 4")
    click_link(page, "blocklist")
    assert list_texts(page) == ["a forbidden sentence", "forbidden for email@example.com"]
    click_link(page, "normalize")
    assert list_texts(page)[:2] == ["two lines␍\nof some text", "two lines\nof some text"]
    click_link(page, "dedup")
    assert list_texts(page) == [f"{ARTICLE} appendix", ARTICLE]
    assert page.locator("del").all_inner_texts() == [" appendix"]
    expect(page.get_by_text("Kept: b.jsonl, line 1")).to_be_visible()


def test_no_page_shows_a_redacted_address(page, pile):
    page.goto(f"{pile.url}samples?reason=redact.edited")
    assert page.locator("ins").all_text_contents() == ["email@example.com", "192.0.2.1", "2001:db8::1"]
    reasons = ["redact.edited", "normalize.edited", "blocklist.words"]
    for url in [*list_pages(pile), *(f"{pile.url}samples?reason={reason}" for reason in reasons)]:
        assert page.goto(url).ok
        assert not re.search(rf"{ADDRESS}|8\.8\.8\.8|2a00:1450", page.content())


def test_comparison_of_two_selected_versions_has_the_differences_that_diff_prints(page, tmp_path, pile):
    page.goto("shardmill/shardmill_pile/")
    for release in (pile, pile.first):
        page.locator(f"input[value='{release.title}']").check()
    click_button(page, "Compare selected")

    rows = [row.locator("td").all_inner_texts() for row in page.locator("tr:has(td)").all()]
    assert ["where.long_enough", "text_bytes > 12", "text_bytes > 10"] in rows
    assert ["(drift).language added", "none", '["a.jsonl"]'] in rows
    printed = json.loads(Project(tmp_path).run_command("diff", pile.first.location, pile.location, "--json").stdout)
    assert [row[0] for row in rows] == [*printed["settings"], "added", *printed["fields"], *printed["counts"]]
    assert next(row for row in rows if row[0] == "added")[2].startswith("a.jsonl")


def test_each_near_duplicate_is_beside_its_own_original(page, data, tmp_path):
    """SCREENSHOTS=docs/images updates the docs' screenshot."""
    data.write_shard("pages/a.jsonl", [{"text": text} for text in PARAGRAPHS])
    data.write_shard("pages/b.jsonl", [{"text": f"{text} Share this page."} for text in PARAGRAPHS])
    release = data.build_release("pages", dedup="minhash")
    page.goto(f"{release.url}samples")
    assert list_texts(page)[1::2] == PARAGRAPHS
    page.screenshot(
        path=Path(os.environ.get("SCREENSHOTS", tmp_path)) / "samples.png",
        clip={"x": 0, "y": 0, "width": 1380, "height": 700},
    )


def test_markup_stays_text_on_every_page(page, forum):
    for url in [*list_pages(forum), f"{forum.url}samples?reason=duplicate", f"{forum.url}documents?first=41"]:
        response = page.goto(url)
        assert response.ok and "default-src 'none'" in response.headers["content-security-policy"]
        assert page.locator("img").count() == 0 and page.title() != "ran"
        if not url.endswith("documents"):
            expect(page.locator("body")).to_contain_text("<img src=x>")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_pages_fit_400_pixels_without_crushed_columns(page, pile, scheme):
    page.set_viewport_size({"width": 400, "height": 800})
    page.emulate_media(color_scheme=scheme)
    find_crushed_cells = """cells => cells
        .filter(cell => cell.offsetParent && cell.innerText.length > 10 && cell.offsetWidth < 60)
        .map(cell => cell.innerText)"""
    for url in list_pages(pile):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == 400, url
        assert page.locator("td").evaluate_all(find_crushed_cells) == [], url
        red = int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
        assert (red < 50) == (scheme == "dark")
    page.set_viewport_size({"width": 1380, "height": 1000})


def test_500_partitions_are_paged_and_searched_in_natural_order(page, data):
    data.write_shard("web/part-1/a.jsonl", make_pile_records(3))
    store = data.directory / "local"
    release = data.build_release("web", "part-1", source="raw/web/{partition}", store=str(store))
    for index in range(2, 501):
        (store / "releases/web/part-1").copy(store / f"releases/web/part-{index}")

    page.goto("shardmill/")
    click_link(page, "All 500 partitions")
    assert list_partitions(page) == [f"part-{index}" for index in range(500, 475, -1)]
    page.get_by_label("Order").select_option("ascending")
    click_button(page, "Search")
    click_link(page, "Next")
    assert list_partitions(page) == [f"part-{index}" for index in range(26, 51)]
    page.goto("shardmill/")
    page.get_by_label("Corpus or partition").fill("WEB part-37")
    click_button(page, "Search")
    click_link(page, "All 11 matching partitions")
    assert list_partitions(page) == ["part-37", *(f"part-{index}" for index in range(379, 369, -1))]
    page.goto(release.url.replace("part-1", "part-9"))
    expect(page.get_by_role("link", name="Next: part-10")).to_be_visible()


def test_bad_records_of_a_failed_run_can_be_opened_until_a_run_succeeds(page, data):
    for name in "ab":
        data.write_shard(
            f"books/{name}.jsonl", make_pile_records(5), "".join(f"{name} {index}\n" for index in range(15))
        )
    with pytest.raises(DataError, match="max_bad"):
        data.build_release("books")
    page.goto("shardmill/?search=books")
    expect(page.get_by_role("row").last).to_contain_text("failed")
    click_link(page, "Error and bad records")
    expect(page.locator(".message")).to_contain_text("15 of its 20 records are bad")
    texts = list_texts(page)
    click_link(page, "Next")
    assert texts + list_texts(page) == [f"{name} {index}" for name in "ab" for index in range(15)]

    data.build_release("books", schema={"max_bad": "80%"})
    page.goto("shardmill/?search=books")
    expect(page.locator("table")).not_to_contain_text("failed")
