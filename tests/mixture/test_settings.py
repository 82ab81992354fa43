"""The keys `mix`, `shuffle` and `schedule: on_update` in a corpus file."""

import pytest

from shardmill.common.errors import UsageError
from shardmill.config.corpus_file import load_corpus
from shardmill.pipeline.trial import apply_overrides

TEMPLATE = """name: a
tokenize: gpt2
mix:
  tokens: 10B
  sources:
    web: {{release: data/releases/web/*, weight: {}}}
    code: {{release: az://sets/releases/stack/all/LATEST, weight: {}}}
"""
VALID = TEMPLATE.format(70, 30)


@pytest.fixture
def load_yaml(tmp_path):
    def write_and_load(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_corpus(tmp_path / "c.yaml")

    return write_and_load


@pytest.mark.parametrize("weights", [(70, 30), ("70%", "30 %"), (0.7, ".3"), (7, "'3'")])
def test_weight_formats_give_the_same_shares(load_yaml, weights):
    assert load_yaml(TEMPLATE.format(*weights)).mix.token_shares == {"web": 7 * 10**9, "code": 3 * 10**9}


def test_on_update_follows_the_corpora_of_unpinned_sources(load_yaml):
    pinned = "    books: {release: data/releases/books/all/0123456789ab, weight: 1}\n"
    assert load_yaml(f"{VALID}{pinned}schedule: on_update").mix.corpus_names == ["stack", "web"]


def test_form_overrides_the_tokens_and_the_seed(load_yaml):
    mix = apply_overrides(load_yaml(VALID), subset_size="1M", seed=3).mix
    assert (mix.tokens, mix.seed, mix.token_shares["web"]) == (10**6, 3, 700_000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (VALID + line, f"line 8: {line.partition(':')[0]}: not allowed beside `mix`")
            for line in ("steps: [normalize]", "where: a > 1", "dedup: exact", "subset: {documents: 1}")
        ),
        (f"{VALID}splits: {{test: 1%}}", "splits: not allowed beside `mix`"),
        (f"{VALID}schema: {{text: body}}", "schema: not allowed beside `mix`"),
        (f"{VALID}publish: {{provenance: true}}", "publish.provenance: not allowed beside `mix`"),
        (f"{VALID}source: raw", "source: a corpus has `source` or `mix`, not both"),
        (VALID.replace("tokenize: gpt2", ""), "needs tokenize.tokenizer"),
        (VALID.replace("az://sets", "https://example.org"), "line 7: mix.sources.code.release: must be a release"),
        (VALID.replace("weight: 30", "wieght: 30"), "Did you mean `weight`"),
        (VALID.replace("30}", "30, max_repeats: 1.5}"), "not an integer"),
        (VALID.replace("    web:", "    - web:").replace("    code:", "    - code:"), "lines with no `- `"),
        (TEMPLATE.format(0, 0), "at least one weight"),
        (TEMPLATE.format(-1, 2), "mix.sources.web.weight"),
        (TEMPLATE.format("70%", 0.3), "all weights as percentages, or none"),
        (TEMPLATE.format("70%", "20%"), "add up to 90%"),
        (f"{VALID}shuffle: 7", "line 8: shuffle: must be true, false, or a seed"),
        (f"{VALID}shuffle: {{sed: 7}}", "shuffle.sed: unknown key. Did you mean `seed`"),
        (VALID.replace("web/*", "*/all") + "schedule: on_update", "no wildcard in NAME"),
        ("name: a\nsource: raw\nschedule: on_update", "`on_update` follows the sources of `mix`"),
        (VALID + "schedule: {cron: '@daily', partition: '%Y'}", "must be set together"),
    ],
)
def test_invalid_setting_is_reported(load_yaml, text, message):
    with pytest.raises(UsageError) as error:
        load_yaml(text)
    assert message in str(error.value)
