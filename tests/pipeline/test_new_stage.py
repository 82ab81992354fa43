"""The stage that docs/design.md shows, added to a copy of the source."""

import re
import shutil

import pytest

from tests.support.data import make_pile_records
from tests.support.project import BuiltRelease
from tests.support.servers import ROOT


@pytest.mark.slow
def test_new_stage_runs_directly_and_in_the_dag_is_cached_and_is_collected(project):
    module, declaration = re.findall(r"```python\n(.*?)```", (ROOT / "docs/design.md").read_text(), re.S)
    package = shutil.copytree(ROOT / "include/shardmill", project.directory / "source/shardmill")
    (package / "stages/count_words.py").write_text(module)
    graph = package / "pipeline/graph.py"
    graph.write_text(re.sub(r'(?=Stage\(\s*"publish")', f"{declaration},", graph.read_text()))
    records, env = make_pile_records(40), {"PYTHONPATH": str(package.parent)}
    project.write_shard("a.jsonl", records)
    word_count = sum(len(record["text"].split()) for record in records)

    def run_corpus(*options, **settings):
        result = project.run_command("run", project.write_corpus_file(**settings), *options, env=env)
        assert len(BuiltRelease(result.stdout.strip()).read_texts()) == 40
        assert result.stderr.count("count_words: ") == 1
        (record,) = project.store.glob("work/word_counts/*/*")
        assert f'"value":{word_count}}}' in record.read_text()
        return record.stat().st_mtime_ns

    assert run_corpus("--direct") == run_corpus("--direct", name="reuses-the-count")
    assert "work/word_counts" in project.run_command("gc", "store", "--older-than", "0").stdout
    assert not list(project.store.glob("work/word_counts/*"))
    run_corpus(name="in-airflow")
