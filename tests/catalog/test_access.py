"""Who may open the catalog's pages, and what it shows when one cannot be opened."""

import html
import json
import re
import tarfile
from urllib.parse import urljoin

import httpx
import pytest

from shardmill.common.errors import DataError
from tests.catalog.corpora import ARTICLE
from tests.compatibility.format_1 import ARCHIVE, INVALID_LINE, TEXTS
from tests.support.api_server import PREFIX
from tests.support.data import get_small_tokenizer_directory, make_pile_records


def read_page(client, url, expected_status=200):
    response = client.get(url, follow_redirects=True)
    assert (response.status_code, response.headers["content-type"]) == (expected_status, "text/html; charset=utf-8")
    return html.unescape(response.text)


def crawl_catalog(client, url):
    """Returns the text of each page that links lead to from `url`."""
    pages, pending = {}, [str(client.base_url.join(url))]
    while pending:
        if (url := pending.pop()) not in pages:
            response = client.get(url)
            assert response.status_code == 200, url
            pages[url] = html.unescape(response.text)
            links = (html.unescape(link) for link in re.findall(r'(?:href|action)="([^"#]+)', response.text))
            pending += [urljoin(url, link) for link in links if not re.search(r"item=(?!1$)|/dags/", link)]
    return pages


def test_every_link_stays_under_the_prefix_and_no_page_has_the_secret(server, azurite, pile):
    pages = crawl_catalog(server.admin, "shardmill/")
    assert {"documents", "samples", "quarantine", "report", "compare"} < {
        httpx.URL(url).path.split("/")[-1] for url in pages
    }
    assert all(httpx.URL(url).path.startswith(f"{PREFIX}/shardmill/") for url in pages)
    assert not any(azurite.key in text for text in pages.values())


def test_reader_of_one_dag_sees_all_of_its_corpus_and_nothing_of_another(server, pile, forum):
    pages = crawl_catalog(server.reader, "shardmill/")
    assert f"{server.url}{forum.url}documents" in pages
    assert not any(re.search(rf"\bpile\b|{pile.version}", text) for text in pages.values())
    assert pile.version not in read_page(server.reader, "shardmill/?search=pile&dag_id=shardmill_forum")
    for path in ("../../", "../", "../plans/abc", "../../compare", "", "documents", "samples", "quarantine", "report"):
        url = urljoin(server.url + pile.url, path)
        assert "may not read the DAG" in read_page(server.reader, f"{url}?dag_id=shardmill_forum", 403)
        anonymous_response = httpx.get(url, trust_env=False)
        assert anonymous_response.status_code == 401 and pile.version not in anonymous_response.text


def test_comparison_of_two_corpora_needs_both_permissions(server, pile, forum):
    url = f"shardmill/shardmill_forum/compare?a=forum/all&b={pile.title}"
    assert "b.jsonl" in read_page(server.admin, url)
    text = read_page(server.reader, url, 400)
    assert "no corpus 'pile' whose DAG you may read" in text and "b.jsonl" not in text


def test_near_duplicate_does_not_show_the_text_of_an_unreadable_corpus(server, data, forum):
    data.write_shard("internal/a.jsonl", [{"text": f"{ARTICLE} confidential"}])
    dedup = {"method": "minhash", "against": [data.build_release("internal").location]}
    data.write_shard("copies/a.jsonl", [{"text": ARTICLE}, *make_pile_records(3)])
    url = data.build_release("forum", source="raw/copies", dedup=dedup).url + "samples"
    assert "confidential" in read_page(server.admin, url)
    text = read_page(server.reader, url)
    assert "term199" in text and "confidential" not in text and "internal/all" not in text


def test_plan_of_another_corpus_in_the_store_shows_no_records(server, data, forum):
    data.write_shard("private/a.jsonl", make_pile_records(5), "confidential\n")
    with pytest.raises(DataError):
        data.build_release("private")
    (plan_path,) = re.findall(r"all/plans/\w+", read_page(server.admin, "shardmill/shardmill_private/"))
    assert "confidential" in read_page(server.admin, f"shardmill/shardmill_private/{plan_path}")
    assert "confidential" not in read_page(server.reader, f"shardmill/shardmill_forum/{plan_path}", 404)


@pytest.mark.parametrize(
    ("path", "expected_status", "cause"),
    [
        ("../0123456789ab/", 404, "The version 0123456789ab of pile/all does not exist"),
        ("../v2/report", 404, "The version 'v2' does not exist"),
        ("../../2024/", 404, "pile has no release of the partition 2024"),
        ("../plans/abc", 404, "This run has no report"),
        ("../../../shardmill_none/", 404, "No corpus file has this DAG"),
        ("other", 404, "no such page"),
        ("documents?split=test", 422, "has no split 'test'"),
        ("documents?first=abc", 400, "`first` is invalid"),
        ("samples?reason=c4", 404, "no samples of 'c4'"),
        ("../../compare?a=pile&b=pile/all", 400, "'pile' is not CORPUS/PARTITION/VERSION"),
    ],
)
def test_page_that_cannot_be_shown_names_the_cause(server, pile, path, expected_status, cause):
    assert cause in read_page(server.admin, urljoin(server.url + pile.url, path), expected_status)


@pytest.mark.parametrize(
    ("edit_manifest", "cause"),
    [
        (lambda manifest: json.dumps(manifest)[:-20], "manifest.json: is corrupt"),
        (lambda manifest: "[]", "manifest.json: is corrupt"),
        (lambda manifest: json.dumps(manifest | {"counts": {}}), "missing required field `read`"),
        (lambda manifest: json.dumps(manifest | {"created": 5}), "at `$.created`"),
        (lambda manifest: json.dumps(manifest | {"settings": {}}), "at `$.settings`"),
        (lambda manifest: json.dumps(manifest | {"format": 2}), "Upgrade shardmill"),
    ],
)
def test_damaged_manifest_is_named_on_its_pages_and_hides_no_other_version(server, data, pile, edit_manifest, cause):
    original, path = data.read_file(pile.first, "manifest.json"), f"releases/{pile.first.title}/manifest.json"
    data.container.upload_blob(path, edit_manifest(json.loads(original)), overwrite=True)
    try:
        for page in ("", "documents", "report"):
            assert cause in read_page(server.admin, pile.first.url + page, 422)
        overview = read_page(server.admin, "shardmill/")
        assert cause in overview and pile.url in overview
    finally:
        data.container.upload_blob(path, original, overwrite=True)


def test_corpus_file_with_a_typo_shows_the_error_and_the_releases(server, data):
    data.write_shard("typo/a.jsonl", make_pile_records(5))
    release = data.build_release("typo")
    data.write_corpus("typo", dedupe="exact")
    text = read_page(server.admin, "shardmill/")
    assert "dedupe: unknown key. Did you mean `dedup`?" in text and release.url in text
    assert make_pile_records(5)[4]["text"] in read_page(server.admin, f"{release.url}documents")


def test_mixture_links_to_its_sources(server, data, pile):
    mix = {"tokens": 2000, "sources": {"prose": {"release": pile.location, "weight": 1}}}
    release = data.build_release("mixed", source=None, mix=mix, tokenize=get_small_tokenizer_directory())
    assert f'{PREFIX}/{pile.url}"' in read_page(server.admin, release.url)
    assert "mix_source" in read_page(server.admin, f"{release.url}documents")


def test_partition_with_only_a_trial_and_a_failed_run_is_a_gap(server, data):
    data.write_shard("weeks/w1/a.jsonl", make_pile_records(500), "bad\n" * 20)
    data.build_release("weeks", "w1", trial_records=5, source="raw/weeks/{partition}")
    with pytest.raises(DataError):
        data.build_release("weeks", "w1", source="raw/weeks/{partition}")
    assert "20 of its 520 records are bad" in read_page(server.admin, "shardmill/shardmill_weeks/?gaps=true")


def test_every_page_of_a_release_of_the_oldest_format_opens(server, data):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(data.directory / "old")
    data.write_corpus("old", store="old/store")
    version = (data.directory / "old/store/releases/old/all/LATEST").read_text().strip()
    expected_texts = {"": "not recorded", "documents": TEXTS[19], "samples": "built without samples"}
    expected_texts |= {"quarantine": INVALID_LINE, "report": "Overview"}
    for page, text in expected_texts.items():
        assert text in read_page(server.admin, f"shardmill/shardmill_old/all/{version}/{page}")
