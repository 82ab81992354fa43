import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from shardmill.common.errors import DataError, SourceChangedError, UsageError
from shardmill.config.steps.transform import TransformSettings
from shardmill.curation.user_code.function import split_calls
from tests.support.data import make_texts
from tests.support.project import BuiltRelease
from tests.support.steps import get_edited_texts, process_texts
from tests.support.user_code import BARRIER_SOURCE, load_transform


@pytest.fixture(scope="module")
def editing_step(tmp_path_factory):
    body = "return [None if 'x' in text else text.replace('a', '\\U0001f600') for text in texts]"
    return load_transform(tmp_path_factory.mktemp("corpus"), body)


@given(st.lists(st.text("axb\0\n中ก😀", min_size=1), min_size=1), st.integers(1, 60), st.integers(0, 3))
def test_none_drops_a_text_and_only_a_different_text_is_an_edit(editing_step, texts, repeat_count, offset):
    texts = texts * repeat_count
    output = editing_step.process_batch(pa.table({"text": ["padding"] * offset + texts}).slice(offset))
    assert output.drop_reasons.to_pylist() == ["dropped" if "x" in text else None for text in texts]
    expected = [text.replace("a", "😀") if "a" in text and "x" not in text else None for text in texts]
    assert output.edited_text.to_pylist() == expected


def test_function_may_edit_its_argument_in_place(tmp_path):
    step = load_transform(tmp_path, "texts[0] = 'new'\nreturn texts")
    assert process_texts(step, ["a", "b"]).edited_text.to_pylist() == ["new", None]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return texts[1:]", "returned 1 items for 2 texts"),
        ("return 'ab'", "returned a value of type str. It must return a list"),
        ("return set(texts)", "type set"),
        ("pass", "type NoneType"),
        ("return [True, False]", "returned an item of type bool"),
        ("return [text.encode() for text in texts]", "returned an item of type bytes"),
        ("return ['a\\ud800', None]", r"returned the lone surrogate '\\ud800'"),
        (
            "return (1 / 0 for text in texts)",
            r'(?s:failed\.\nTraceback[^\n]*\n  File "[^"]*cleaning.py", line 3.*Zero)',
        ),
    ],
)
def test_result_that_violates_the_contract_is_an_error(tmp_path, body, cause):
    with pytest.raises(DataError, match=f"the transform tidy .*{cause}"):
        process_texts(load_transform(tmp_path, body, name="tidy"), ["a", "b"])


@given(st.integers(1, 30_000), st.integers(1, 200))
def test_calls_partition_a_batch_and_have_at_most_1024_texts(text_count, text_length):
    texts = pa.chunked_array([[str(index).ljust(text_length) for index in range(text_count)]])
    calls = split_calls(texts)
    assert all(1 <= len(call) <= 1024 for call in calls)
    assert pa.concat_arrays([call.combine_chunks() for call in calls]) == texts.chunk(0)


def test_texts_of_each_call_do_not_depend_on_the_worker_count(tmp_path):
    body, texts = "return [f'{len(texts)} {hash(texts[0])}'] * len(texts)", make_texts(1500)
    first, second = (get_edited_texts(load_transform(tmp_path, body, workers=count), texts) for count in (1, 3))
    assert first == second and len(set(first)) > 1


def test_one_batch_runs_on_several_processes_that_are_reused(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_THREADS", "2")
    step = load_transform(tmp_path, "return [str(wait_for_peer())] * len(texts)", BARRIER_SOURCE, timeout=60)
    assert len({pid for _ in range(3) for pid in get_edited_texts(step, make_texts(600))}) == 2


@pytest.mark.parametrize(("workers", "expected"), [(None, "1"), (1, "4"), (2, "2"), (16, "1")])
def test_workers_share_the_threads_of_numerical_libraries(tmp_path, monkeypatch, workers, expected):
    monkeypatch.setenv("SHARDMILL_THREADS", "4")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    body = "return [os.environ[name] for name in texts]"
    step = load_transform(tmp_path, body, "import os", workers=workers)
    assert get_edited_texts(step, ["OMP_NUM_THREADS", "MKL_NUM_THREADS"]) == [expected, "7"]


def test_worker_imports_no_pipeline_module_and_shadows_no_module(tmp_path):
    (tmp_path / "tokenize.py").write_text("raise RuntimeError")
    (tmp_path / "random.py").write_text("raise RuntimeError")
    body = "return [json.dumps([sys.path, list(sys.modules)])]"
    (output,) = get_edited_texts(load_transform(tmp_path, body, "import json, sys, tempfile"), ["a"])
    paths, modules = json.loads(output)
    assert "random" in modules and not {"shardmill", "airflow", "numpy"} & set(modules)
    assert not any(path.endswith("user_code") for path in paths)


def test_module_with_a_standard_name_can_be_imported_from_beside_the_corpus_file(tmp_path):
    (tmp_path / "token.py").write_text("VALUE = 'local'")
    assert get_edited_texts(load_transform(tmp_path, "return [VALUE]", "from token import VALUE"), ["a"]) == ["local"]


def test_file_edited_between_calls_requires_a_new_plan(tmp_path):
    (tmp_path / "footer").write_text("1")
    step = load_transform(tmp_path, "return [open('footer').read()]", files="footer")
    assert get_edited_texts(step, ["a"]) == ["1"]
    (tmp_path / "footer").write_text("22")
    with pytest.raises(SourceChangedError, match="The transform"):
        process_texts(step, ["a"])


def test_module_that_is_imported_dynamically_must_be_declared(tmp_path):
    (tmp_path / "rules.py").write_text("VALUE = 'b'")
    body = "return [__import__('rules').VALUE]"
    with pytest.raises(UsageError, match=r"rules\.py without an `import`"):
        process_texts(load_transform(tmp_path, body), ["a"])
    assert get_edited_texts(load_transform(tmp_path, body, files="rules.py"), ["a"]) == ["b"]


def test_fingerprint_depends_on_the_code_and_not_on_its_location_or_workers(tmp_path):
    def get_fingerprint(directory, body, **settings):
        directory.mkdir()
        (directory / "words").write_text("a")
        return load_transform(directory, body, files="words", **settings).fingerprint

    first = get_fingerprint(tmp_path / "a", "return texts")
    assert get_fingerprint(tmp_path / "b", "return texts", workers=3, timeout="1h") == first
    assert get_fingerprint(tmp_path / "c", "return texts[:]") != first


@pytest.mark.parametrize(("timeout", "expected"), [("90", 90), ("1.5m", 90), ("2 hours", 7200), (0.5, 0.5)])
def test_timeout_is_a_duration_that_survives_the_plan(timeout, expected):
    settings = TransformSettings.model_validate({"call": "a:b", "timeout": timeout})
    assert settings.timeout == expected
    assert TransformSettings.model_validate(settings.model_dump()) == settings


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"timeout": "soon"}, "not a duration"),
        ({"timeout": "0"}, "greater than 0"),
        ({"workers": "0"}, "greater than 0"),
        ({"python": "https://example.org/python"}, "local path"),
    ],
)
def test_invalid_setting_is_rejected(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        TransformSettings.model_validate({"call": "a:b", **settings})


def test_command_edits_and_drops_and_keeps_printed_text_out_of_stdout(project):
    project.write_shard("a.jsonl", ["one -- footer", "spam", "two"])
    (project.directory / "cleaning.py").write_text(
        "import os\nprint('loading')\ndef strip_footer(texts):\n    print('calling')\n    os.write(1, b'native')\n"
        "    return [None if text == 'spam' else text.removesuffix(' -- footer') for text in texts]"
    )
    corpus_file = project.write_corpus_file(steps=[{"transform": "cleaning:strip_footer"}])
    result = project.run_command("run", corpus_file, "--direct")
    release = BuiltRelease(result.stdout.strip())
    assert release.read_texts() == ["one", "two"]
    assert release.manifest["dropped_by_rule"]["transform"] == {"dropped": 1}
    assert all(word in result.stderr for word in ("loading", "calling", "native"))
