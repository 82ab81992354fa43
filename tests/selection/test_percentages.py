"""A subset's size as a percentage."""

import pytest
from pydantic import ValidationError

from shardmill.common.errors import DataError
from shardmill.config.corpus_file import load_corpus
from shardmill.config.subset import SubsetSettings
from shardmill.pipeline.direct import run_direct
from shardmill.pipeline.trial import apply_overrides
from tests.selection.test_methods import STRATIFIED_BY_SET, create_corpus, measure_size
from tests.support.data import make_pile_records
from tests.support.project import BuiltRelease

METHODS = {
    "head": {"method": "head"},
    "sample": {},
    "stratified": STRATIFIED_BY_SET,
    "top": {"method": "top", "by": "score"},
    "pool": {"method": "top", "by": "score", "pool": 100},
}


@pytest.mark.parametrize("unit", ["documents", "bytes", "tokens"])
@pytest.mark.parametrize("method", METHODS)
def test_percentage_is_of_what_where_and_dedup_keep(method, unit):
    with create_corpus(3) as (_, select_rows):
        filters = {"where": "id >= 30", "dedup": "exact"}
        candidates = select_rows(**filters)
        size = -(-measure_size(candidates, unit) // 8)
        rows = select_rows(**filters, subset={**METHODS[method], unit: "12.5%"})
        assert 0 <= measure_size(rows, unit) - size < max(measure_size([row], unit) for row in rows)
        assert rows == select_rows(**filters, subset={**METHODS[method], unit: size})
        assert method == "pool" or select_rows(**filters, subset={**METHODS[method], unit: "100%"}) == candidates


def test_percentage_is_exact_and_ignores_held_out_splits(project):
    project.write_shard("a.jsonl", make_pile_records(100))
    project.write_shard("b.jsonl", ["x" * 5000] * 50)
    source = {"uri": {"train": "raw/a.jsonl", "test": "raw/b.jsonl"}}
    releases = [project.build_release(source=source, subset={"documents": size}) for size in ("7%", "7.0 %", "0.01%")]
    assert [(len(item.read_rows()), len(item.read_rows("test"))) for item in releases] == [(7, 50), (7, 50), (1, 50)]
    assert releases[0].version == releases[1].version
    with pytest.raises(DataError, match="no document of train"):
        project.build_release(source=source, subset={"bytes": "5%"}, where="text_bytes = 5000")


@pytest.mark.parametrize("size", ["0%", "101%", "-5%", "10,5%", "%", "10%%", "0", 0.1])
def test_invalid_size_is_rejected(size):
    with pytest.raises(ValidationError, match="documents"):
        SubsetSettings(documents=size)


def test_trials_apply_a_percentage(project):
    project.write_shard("a.jsonl", [{"text": f"text {index}", "rank": index} for index in range(200)])
    subset = {"method": "top", "by": "rank", "documents": "10%", "pool": 150}
    corpus_file = project.write_corpus_file(schema={"fields": {"rank": "int"}}, subset=subset)
    assert [row["rank"] for row in BuiltRelease(run_direct(corpus_file, trial_records=30)).read_rows()] == [27, 28, 29]
    assert len(BuiltRelease(run_direct(apply_overrides(load_corpus(corpus_file), subset_size="2%"))).read_rows()) == 4
