import ipaddress
import json
import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.steps import get_edited_texts, load_step, process_texts

EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"
ADDRESSES = {
    "jane.doe+news@mail.acme.co.uk": EMAIL,
    "o'brien@acme.ie": EMAIL,
    "12345@163.com": EMAIL,
    "JOE@CS.Berkeley.EDU": EMAIL,
    "josé.müller@bücher.de": EMAIL,
    "jose\u0301@acme.es": EMAIL,
    "иван@почта.рф": EMAIL,
    "ivan@xn--80a1acny.xn--p1ai": EMAIL,
    "8.8.8.8": IPV4,
    "1.2.3.4": IPV4,
    "93.184.216.34": IPV4,
    "2606:4700:4700::1111": IPV6,
    "2A00:1450:4001:081B:0000:0000:0000:200E": IPV6,
    "2620:fe::": IPV6,
    "2606:4700::93.184.216.34": IPV6,
}
CONTEXTS = [
    "{}",
    "Use {}.",
    "Use {}. Then wait...{}...",
    "({}), <{}>; '{}' \"{}\" **{}**",
    "[{}]:8080",
    "https://site.org/?q={}&page=2",
    "contact:{}",
    "{}: refused",
    "请联系{}获取帮助。",
    "주소는 {}입니다",
    "ที่{}ครับ",
    "😀{}😀",
    r'printf("to\n{}\n")',
    "The new version. {} failed",
]
UNCHANGED = """
1.2.3.4.5 | v1.2.3.4 | version 2.6.32.5 | Version: 120.45.67.89 | linux-2.6.32.5 | pkg==1.2.3.4 | libx (>= 1.2.3.4)
Chrome/120.0.0.0 | Section 3.2.1.4 | §4.1.2.3 | 3.2.1.4 Scope | ## 3.2.1.4. Scope | 1.3.6.1.4.1.311 | OID 2.5.4.3
Section\xa038.17.6.1 | 49.6.4.12.\xa0Streams
sections 3.2.1.4 and 3.2.1.5 | AssemblyVersion("1.0.0.0") | libz.so.1.2.3.4 | 2.6.32.5-generic | 版本1.2.3.4
1.000.000.000 | 256.1.1.1 | 1.2.3.4567 | 10.0.0.1 | 127.0.0.1:80 | 255.255.255.0 | 203.0.113.9 | 224.0.0.251
lodash@4.17.21 | react@18.x | pkg@1.0.0-beta.next | logo@2x.png | getty@tty1.service | @decorator | +@app.route
a@b.T | user@localhost | jane@example.org | git@github.com:org/repo.git | https://site.org/@jane.doe | 转发@张三.你好
std::vector | a[1::2] | a[2048::2] | dead::beef | 12:34:56 | 2024:01:02 10:11:12 | 00:1a:2b:3c:4d:5e | ::1
fe80::2aa1:ff:fe28:9c5a | fd00:2606:4700::1 | 2001:db8:2606::7 | 2a3b:1:2:3:4:5:6:7:8:9:a:b | 1::2355::5::97
"""
FRAGMENTS = [
    *ADDRESSES,
    *[EMAIL, IPV4, IPV6, "version", "section", "ip", "com", "png", "Next", "2606", "1", "a", "张三", "中国", "é"],
    *"@@..::-_/ \n\t\\\"'=%+\0\u0301😀",
]
FUZZED_TEXT = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=12).map("".join)


@pytest.fixture(scope="module")
def step():
    return load_step("redact")


def redact_extra(step, extras):
    return process_texts(step, ["text"] * len(extras), extra=pa.array(extras, pa.string())).edited_extra.to_pylist()


@pytest.mark.parametrize("context", CONTEXTS)
def test_address_is_replaced_and_its_context_stays(step, context):
    texts = [context.replace("{}", address) for address in ADDRESSES]
    assert get_edited_texts(step, texts) == [context.replace("{}", value) for value in ADDRESSES.values()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("http://1.2.3.4:8080/a", f"http://{IPV4}:8080/a"),
        ("https://site.org/1.2.3.4", f"https://site.org/{IPV4}"),
        ("/a?to=jane%40acme.com&b=/%40user.bsky.social", f"/a?to={EMAIL}&b=/%40user.bsky.social"),
        ("?ip%3D93.184.216.34&u=http%3A%2F%2F93.184.216.34%2F", f"?ip%3D{IPV4}&u=http%3A%2F%2F{IPV4}%2F"),
        ("a&#64;acme.com b&#x40;acme.com c&#064;acme.com", f"{EMAIL} {EMAIL} {EMAIL}"),
        ("a\\@acme.com b\\u0040acme.com c＠acme.com j%2Bd%40acme.com", f"{EMAIL} {EMAIL} {EMAIL} {EMAIL}"),
        ("\\u003cjane@acme.com\\u003e 100%", f"\\u003c{EMAIL}\\u003e 100%"),
        ("/wiki/Special:Contributions/24.5.12.7 Fig. 2.1.1.1", f"/wiki/Special:Contributions/{IPV4} Fig. 2.1.1.1"),
        ("%24.5.12.7 %2093.184.216.34", f"%{IPV4} %20{IPV4}"),
        ("ssh root@1.2.3.4", f"ssh root@{IPV4}"),
        ("1.2.3.4-1.2.3.9", f"{IPV4}-{IPV4}"),
        ("ip.addr==1.2.3.4", f"ip.addr=={IPV4}"),
        ("version 2.1 on 5.6.7.8", f"version 2.1 on {IPV4}"),
        ("node-93.184.216.34", f"node-{IPV4}"),
        ("::ffff:8.8.8.8", f"::ffff:{IPV4}"),
        ("IPv6:2606:4700::1", f"IPv6:{IPV6}"),
        ("2606:4700::1:54321", f"{IPV6}:54321"),
        ("写信：用户@例子.中国谢谢", f"写信：{EMAIL}谢谢"),
        ("1.2.3.4是地址", f"{IPV4}是地址"),
        ("2620:fe::@acme.com", f"2001:db8::{EMAIL}"),
        ("jane@acme.com.Then call", f"{EMAIL}.Then call"),
        ("a@acme.com,b@notexample.com", f"{EMAIL},{EMAIL}"),
    ],
)
def test_address_is_replaced_in_an_ambiguous_context(step, text, expected):
    assert get_edited_texts(step, [text]) == [expected]


def test_text_that_resembles_an_address_stays(step):
    texts = [text for line in UNCHANGED.strip().splitlines() for text in line.split(" | ")]
    assert get_edited_texts(step, texts) == texts
    assert process_texts(step, texts).edited_text.null_count == len(texts)


def test_public_addresses_agree_with_ipaddress(step):
    generator = random.Random(0)
    addresses = [ipaddress.IPv4Address(generator.getrandbits(32)) for _ in range(20_000)]
    addresses += [ipaddress.IPv6Address(1 << 125 | generator.getrandbits(125)) for _ in range(5000)]
    for first in (0, 10, 100, 127, 169, 172, 192, 198, 203, 223, 224):
        addresses += [
            ipaddress.IPv4Address(bytes([first, second, third, fourth]))
            for second in range(256)
            for third, fourth in [(0, 8), (0, 9), (0, 10), (1, 1), (2, 2), (100, 1), (113, 1)]
        ]
    addresses += [ipaddress.IPv6Address(f"2001:{second:x}:112::a") for second in range(0x1000)]
    addresses += [ipaddress.IPv6Address(text) for text in ("2002:1::a", "3fff:fff::a", "3fff:1000::a")]
    expected = [
        {4: IPV4, 6: IPV6}[address.version] if address.is_global and not address.is_multicast else str(address)
        for address in addresses
    ]
    assert get_edited_texts(step, list(map(str, addresses))) == expected


@pytest.mark.parametrize(("types", "expected"), [("email", f"{EMAIL} 8.8.8.8"), (["IP"], f"a@acme.com {IPV4}")])
def test_only_the_listed_types_are_replaced(types, expected):
    assert get_edited_texts(load_step({"redact": types}), ["a@acme.com 8.8.8.8"]) == [expected]


@pytest.mark.parametrize("types", [[], ["phone"], {"types": None}])
def test_invalid_types_are_refused(types):
    with pytest.raises(ValidationError):
        load_step({"redact": types})


def test_extra_is_redacted_and_other_values_keep_their_spelling(step):
    template = r'{"to":["x\n%s","\u0001%s\\"],"n":1.10,"big":123456789012345678901,"nan":NaN,"version":"1.2.3.4"}'
    extras = [template % ("jane@acme.com", "8.8.8.8"), None, r'{"a":"caf\u00e9\n@app.route"}']
    assert redact_extra(step, extras) == [template % (EMAIL, IPV4), None, None]


def test_redacted_keys_keep_all_their_values(step):
    (edited,) = redact_extra(step, [r'{"a@acme.com":1.10,"jos\u00e9@acme.com":2,"c@acme.com":{"8.8.8.8":NaN}}'])
    assert edited == f'{{"{EMAIL}":1.10,"{EMAIL} (2)":2,"{EMAIL} (3)":{{"{IPV4}":NaN}}}}'


def test_long_runs_of_address_characters_stay(step):
    texts = [unit * 300_000 for unit in ("@", ".", ":", "a@", "1.", "2606:", "a.", "中@")]
    assert process_texts(step, texts).edited_text.null_count == len(texts)


@settings(derandomize=True, deadline=None)
@given(st.lists(FUZZED_TEXT, min_size=1, max_size=20))
def test_result_is_idempotent_and_independent_of_the_batch(step, texts):
    edited = get_edited_texts(step, texts)
    assert get_edited_texts(step, edited) == edited
    assert [get_edited_texts(step, [text])[0] for text in texts] == edited


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(FUZZED_TEXT, st.tuples(FUZZED_TEXT, st.integers())), st.booleans())
def test_extra_stays_valid_json(step, record, ensure_ascii):
    extra = json.dumps(record, ensure_ascii=ensure_ascii)
    edited = redact_extra(step, [extra])[0] or extra
    assert [number for _, number in json.loads(edited).values()] == [number for _, number in record.values()]
    assert redact_extra(step, [edited]) == [None]
