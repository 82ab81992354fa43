"""The `language` step with fastText models, which are trained here."""

import json
import random
import re
import shutil

import fasttext
import pytest

from shardmill.common.errors import SourceChangedError, UsageError
from shardmill.config.steps.language import LanguageSettings
from shardmill.curation.language.fasttext_file import read_model_labels
from tests.support.http_server import Reply, serve_http
from tests.support.hub import Hub
from tests.support.languages import SENTENCES
from tests.support.project import BuiltRelease
from tests.support.steps import get_drop_reasons, load_step, process_texts

TEXTS = {"eng_Latn": SENTENCES["en"], "deu_Latn": SENTENCES["de"], "rus_Cyrl": SENTENCES["ru"]}
MODEL_NAMES = ["softmax.bin", "hs.bin", "softmax.ftz", "hs.ftz"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("models"), random.Random(0)
    lines = [
        f"__label__{label} {' '.join(rng.sample(text.split(), 6))}\n"
        for _ in range(200)
        for label, text in TEXTS.items()
    ]
    (directory / "train.txt").write_text("".join(lines))
    options = {"input": str(directory / "train.txt"), "dim": 8, "bucket": 500, "minn": 2, "maxn": 4, "thread": 1}
    for loss, quantization in {"softmax": {}, "hs": {"qnorm": True, "cutoff": 300}}.items():
        model = fasttext.train_supervised(**options, loss=loss, lr=1, verbose=0)
        model.save_model(str(directory / f"{loss}.bin"))
        model.quantize(**quantization)
        model.save_model(str(directory / f"{loss}.ftz"))
    fasttext.train_unsupervised(**options, epoch=1, verbose=0).save_model(str(directory / "vectors.bin"))
    return directory


def load_language_step(directory, model, keep="eng_Latn"):
    return load_step({"language": {"keep": keep, "model": model}}, directory)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_predictions_are_the_librarys(models, name):
    step, texts = load_language_step(models, name), list(TEXTS.values())
    output = process_texts(step, [text.replace(" ", "\n") for text in texts])
    _, expected_scores = fasttext.load_model(str(models / name)).predict(texts)
    assert output.signals["language"].to_pylist() == list(TEXTS)
    assert output.signals["score"] == pytest.approx([scores[0] for scores in expected_scores], abs=1e-4)
    assert output.drop_reasons.to_pylist() == [None, "keep", "keep"]
    assert step.is_slow


def test_whole_text_decides_and_a_text_with_no_letter_is_undetermined(models):
    english, german = TEXTS["eng_Latn"], TEXTS["deu_Latn"]
    texts = [f"{german} </s> {english * 20}", f"{german}\n" * 1000 + f"{english}\n" * 20_000, "12, 34."]
    output = process_texts(load_language_step(models, "softmax.bin"), texts)
    assert output.signals["language"].to_pylist() == ["eng_Latn", "eng_Latn", "und"]


def test_code_of_another_convention_is_rejected_with_the_models_label(models):
    with pytest.raises(UsageError, match=r"no language `en`\. Did you mean `eng_Latn` \(English\)\?"):
        load_language_step(models, "softmax.bin", "en")


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_truncated_model_is_rejected(models, tmp_path, name):
    data = (models / name).read_bytes()
    for length in {*range(4, len(data), 97), len(data) - 1}:
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(UsageError, match="truncated or corrupt"):
            read_model_labels(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("train.txt", "is not a fastText model"),
        ("vectors.bin", "holds word vectors"),
        ("missing/lid.bin", "cannot be read .No such file"),
        (".", "cannot be read"),
    ],
)
def test_file_that_is_not_a_classifier_is_rejected(models, name, cause):
    with pytest.raises(UsageError, match=cause):
        load_language_step(models, name)


def test_model_counts_by_content_and_workers_verify_it(models, tmp_path):
    shutil.copy(models / "hs.bin", tmp_path / "copy.bin")
    step = load_language_step(tmp_path, "copy.bin")
    assert load_language_step(models, "hs.bin").fingerprint == step.fingerprint
    assert load_language_step(models, "softmax.bin").fingerprint != step.fingerprint
    assert step.settings.export_settings()["model"] == "copy.bin"
    assert get_drop_reasons(step, [TEXTS["eng_Latn"]]) == [None]
    shutil.copy(models / "softmax.bin", tmp_path / "copy.bin")
    with pytest.raises(SourceChangedError):
        step.load_resources()


@pytest.mark.parametrize("model", ["org/lid", "hf://org/lid@v2/old/lid.ftz", "lid.bin", "./org/lid"])
def test_model_setting_survives_the_plan(tmp_path, model):
    settings = LanguageSettings.model_validate({"keep": "en", "model": model}, context={"directory": tmp_path})
    assert settings.model.startswith(str(tmp_path) if model.endswith(".bin") or model[0] == "." else "hf://org/lid")
    assert LanguageSettings.model_validate(settings.model_dump()) == settings


class ModelHub(Hub):
    def handle_request(self, request):
        if match := re.fullmatch(r"/api/models/(.+)/revision/(\w+)\??", request.target):
            files = [{"rfilename": name} for name in self.commits[self.refs[match[1], match[2]]]]
            return Reply(body=json.dumps({"id": match[1], "siblings": files}).encode())
        return super().handle_request(request)


@pytest.fixture
def hub(models):
    softmax, quantized = (models / "softmax.bin").read_bytes(), (models / "hs.ftz").read_bytes()
    with serve_http() as cdn, serve_http(ModelHub(cdn)) as hub:
        hub.add_commit("org/lid", {"model.bin": softmax, "old/lid.ftz": quantized})
        hub.add_commit("org/single", {"lid.176.ftz": quantized, "README.md": b"text"})
        hub.add_commit("org/several", {"a.ftz": quantized, "b.bin": softmax})
        yield hub


def test_hub_models_are_downloaded_and_pinned(project, hub):
    project.write_shard("a.jsonl", list(TEXTS.values()))
    names = ["org/lid", "org/single", "hf://org/lid@main/old/lid.ftz"]
    steps = [{"language": {"name": f"step{i}", "keep": "deu_Latn", "model": name}} for i, name in enumerate(names)]
    corpus_file, environment = project.write_corpus_file(steps=steps), hub.make_environment(project.directory)
    result = project.run_command("run", corpus_file, "--direct", env=environment)
    assert BuiltRelease(result.stdout.strip()).read_texts() == [TEXTS["deu_Latn"]]
    (plan_file,) = project.store.glob("work/plans/*/*.json")
    assert f"hf://org/lid@{hub.refs['org/lid', 'main']}/old/lid.ftz" in plan_file.read_text()


def test_hub_model_that_is_missing_or_ambiguous_is_rejected(project, hub):
    project.write_shard("a.jsonl", list(TEXTS.values()))
    causes = {"org/none": "no such model", "org/several": "a.ftz, b.bin", "hf://org/lid/a.bin": "has no file a.bin"}
    steps = [{"language": {"name": f"step{i}", "keep": "deu_Latn", "model": name}} for i, name in enumerate(causes)]
    corpus_file, environment = project.write_corpus_file(steps=steps), hub.make_environment(project.directory)
    result = project.run_command("run", corpus_file, "--direct", env=environment, expected_status=2)
    assert all(cause in result.stderr for cause in causes.values()), result.stderr
