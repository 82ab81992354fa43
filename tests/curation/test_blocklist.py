import gzip
import json
import re

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from shardmill.common.errors import UsageError
from shardmill.config.steps.lists import BlocklistSettings
from tests.support.steps import get_drop_reasons, load_step

URL_FIELD = {"url": "string?"}
CLEAN_LIST = "spam.test\nads.site.test\n"


def load_list_file(directory, rule, content, name="list.txt", field_type="string?"):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    entry = {rule: name} if rule == "words" else {"field": "url", rule: name}
    return load_step({"blocklist": entry}, directory, {"url": field_type})


def filter_blocked_urls(step, urls):
    reasons = get_drop_reasons(step, ["text"] * len(urls), url=pa.array(urls))
    return [url for url, reason in zip(urls, reasons, strict=True) if reason]


def test_domain_matches_its_subdomains_in_any_spelling():
    domains = ["Spam.test", "bücher.test", "xn--fa-hia.test", "203.0.113.7", "2001:db8::7", "invalid"]
    step = load_step({"blocklist": {"field": "url", "domains": domains}}, fields=URL_FIELD)
    blocked = """
        spam.test a.b.spam.test/x HTTPS://WWW.SPAM.TEST./ http://user:p@ss@spam.test:8080/ //spam.test spam.test:80
        http://spam.test?a=b http://spam.test#a http://spam.test\\@ok.test http://spam%2Etest ｓｐａｍ。test
        http://xn--bcher-kva.test http://BÜCHER.test faß.test http://203.0.113.7/ http://[2001:DB8:0::7]:80 a.invalid
    """.split()  # noqa: SIM905
    kept = ["notspam.test", "spam.test.ok.test", "http://ok.test/spam.test", "http://spam.test@ok.test", "fass.test"]
    kept += ["http://ok.test?to=a@spam.test", "/spam.test", "test", "", "😀", "[", None]
    assert filter_blocked_urls(step, blocked + kept) == blocked


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffspam.test\r\n\r\nads.site.test",
        "spam.test\rads.site.test\r",
        "#list\n  spam.test \t# reason\n\xa0\nads.site.test.\nSPAM.TEST\n",
        "127.0.0.1 localhost\n::1 ip6-localhost\n0.0.0.0 0.0.0.0\n0.0.0.0\tspam.test\n10.0.0.1 test ads.site.test\n",
        "*.spam.test\n.ads.site.test\n",
        "https://spam.test/\nhttp://ads.site.test\n",
        gzip.compress(CLEAN_LIST.encode(), mtime=0),
    ],
)
def test_saved_forms_of_a_domain_list_give_the_same_result(tmp_path, content):
    step = load_list_file(tmp_path, "domains", content)
    assert step.describe_resources() == {"entries": 2}
    assert filter_blocked_urls(step, ["spam.test", "site.test", "x.ads.site.test"]) == ["spam.test", "x.ads.site.test"]


@pytest.mark.parametrize(
    ("rule", "content", "message"),
    [
        ("domains", CLEAN_LIST.encode("utf-16"), "UTF-16"),
        ("domains", b"a.test\nb\xfccher.test\n", "line 2: byte 2 is not UTF-8"),
        ("domains", "a.test\n\nsite.test/spam\n", "line 3: 'site.test/spam' is not a domain"),
        ("domains", "a.test, b.test\n", "is not a domain"),
        ("domains", "", "has no entries"),
        ("domains", "# none\n\n", "has no entries"),
        ("domains", "127.0.0.1 localhost\n", "only local names"),
        ("domains", gzip.compress(CLEAN_LIST.encode(), mtime=0)[:-9], r"truncated.*Replace it\.$"),
        ("words", '["spam", "eggs"]', "looks like JSON"),
        ("words", "<!DOCTYPE html>\n<p>Sign in", "looks like HTML"),
        ("words", '"spam",\n"eggs"\n', "with quotes"),
        ("words", "spam, eggs, ham\n", "comma-separated"),
        ("words", "spam\t12\neggs\t7\n", "several columns"),
        ("words", "spam\ngambl*\n", "line 2: .* has a wildcard"),
        ("words", "spam\n\u200b\n", "line 2: .* only invisible"),
        ("words", "spam  # 2024\nwe are # 1\n", "line 2: .* a comment or in a number"),
        ("words", "spam " * 300, "over the limit"),
    ],
)
def test_invalid_list_is_refused_with_its_cause(tmp_path, rule, content, message):
    with pytest.raises(UsageError, match=message):
        load_list_file(tmp_path, rule, content)


@pytest.mark.parametrize(
    ("field_type", "entries", "values"),
    [
        ("string", ["a b", "no"], ["a b", "no", "A b", "a"]),
        ("int", ["007", 2**63 - 1], [7, 2**63 - 1, 2**63 - 2, 0]),
        ("float", ["1", "0"], [1.0, -0.0, 1.5, float("nan")]),
        ("bool", ["False"], [False, False, True, True]),
    ],
)
def test_values_are_compared_in_the_type_of_a_nested_field(field_type, entries, values):
    step = load_step({"blocklist": {"field": "meta.id", "values": entries}}, fields={"meta": {"id": f"{field_type}?"}})
    meta = pa.array([None, {"id": None}, *({"id": value} for value in values)])
    assert get_drop_reasons(step, ["text"] * 6, meta=meta) == [None, None, "values", "values", None, None]


def test_value_of_another_type_is_refused(tmp_path):
    with pytest.raises(UsageError, match="line 2: 'id' is not of the field's type, int"):
        load_list_file(tmp_path, "values", "1\nid\n", field_type="int")


def test_words_match_whole_and_symbols_are_literal(tmp_path):
    step = load_list_file(
        tmp_path, "words", "# list\nass # rude\nbad word\nc++\n.net\n#tag\n🖕\n赌博\nstraße\ncafé\ndon't\n™\n"
    )
    blocked = ["ASS!", "the ass's", "Bad\n  Word", "in C++17", "ASP.NET", "a #tag", "so🖕🏽", "网上赌博网站", "STRASSE"]
    blocked += ["cafe\u0301", "don’t", "ａｓｓ", "中ass文", "a\xadss"]
    kept = ["class assets", "bad. Word", "bad words", "plan c", "c+", "end. Net", "tag", "👍", "赌。博", "cafe", "tm"]
    assert get_drop_reasons(step, blocked + kept) == ["words"] * len(blocked) + [None] * len(kept)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.text("ab +中", min_size=1, max_size=5).map(str.strip).filter(bool), min_size=1, max_size=4),
    st.lists(st.text("aAb +\n中", min_size=1), min_size=1),
)
def test_words_agree_with_a_regular_expression(entries, texts):
    def make_pattern(entry):
        body = r"\s+".join(map(re.escape, entry.split()))
        return "(?<![ab])" * (entry[0] in "ab") + body + "(?![ab])" * (entry[-1] in "ab")

    pattern = re.compile("|".join(map(make_pattern, entries)), re.I)
    expected = ["words" if pattern.search(text) else None for text in texts]
    assert get_drop_reasons(load_step({"blocklist": {"words": entries}}), texts) == expected


def test_large_list_matches_exactly_its_entries(tmp_path):
    urls = [f"host{number}.test" for number in range(400_000)]
    step = load_list_file(tmp_path, "domains", "\n".join(urls[::2]))
    assert step.describe_resources() == {"entries": 200_000}
    assert filter_blocked_urls(step, urls) == urls[::2]


def test_each_list_has_its_rule_and_none_is_exported(tmp_path):
    (tmp_path / "domains.txt").write_text(CLEAN_LIST)
    step = load_step(
        {"blocklist": {"field": "url", "domains": "domains.txt", "words": ["secret"]}}, tmp_path, URL_FIELD
    )
    urls = pa.array(["spam.test", "ok.test", "ok.test"])
    assert get_drop_reasons(step, ["secret", "secret", "spam.test"], url=urls) == ["domains", "words", None]
    assert not re.search("secret|/", json.dumps(step.settings.export_settings()))
    assert BlocklistSettings.model_validate(step.settings.model_dump()) == step.settings


def test_fingerprint_follows_the_entries_and_not_their_directory(tmp_path):
    (tmp_path / "moved").mkdir()
    fingerprint = load_list_file(tmp_path, "values", "a").fingerprint
    assert load_list_file(tmp_path / "moved", "values", "a").fingerprint == fingerprint
    others = [load_list_file(tmp_path, "values", "b"), load_list_file(tmp_path, "domains", "a")]
    others += [load_step({"blocklist": {"words": [word]}}) for word in "ab"]
    assert len({fingerprint, *(step.fingerprint for step in others)}) == 5


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "needs `domains`, `values` or `words`"),
        ({"domains": ["a.test"]}, "needs `field`"),
        ({"field": "url", "words": ["a"]}, "searched in the text"),
        ({"field": "url", "domains": ["blocked.txt"]}, "looks like a file"),
        ({"field": "url", "values": ["ids.txt"]}, "looks like a file"),
        ({"field": "url", "domains": "spam.test"}, r"`domains: \[a, b\]`"),
        ({"words": []}, "at least 1"),
        ({"words": ["a", None]}, "empty or null"),
        ({"field": "uri", "domains": ["a.test"]}, r"Did you mean `url`\? To declare it, add `{uri: string}`"),
        ({"field": "id", "domains": ["a.test"]}, "declared as int"),
        ({"field": "tags", "values": ["a"]}, "declared as json"),
    ],
)
def test_confused_settings_are_refused(tmp_path, entry, message):
    (tmp_path / "ids.txt").write_text("a")
    with pytest.raises((ValidationError, UsageError), match=message):
        load_step({"blocklist": entry}, tmp_path, {"url": "string", "id": "int", "tags": "json"})
