"""The docs' examples and the card's snippets, run with the real trainers and readers."""

import random
from statistics import mean

import pytest

from shardmill import Sampler
from shardmill.pipeline.direct import run_direct
from shardmill.release.usage import make_usage_snippets
from tests.support.data import WORDS, get_tokenizer_directory, make_pile_records
from tests.support.project import Project, run_reader_script
from tests.train.support import BERT, read_docs_example, read_published_ids, run_forked_script, run_program

CAUSAL_HEADING, MASKED_HEADING = "A causal model on packed tokens", "A masked model on a text file"
STOP_STEP = 13


@pytest.fixture(scope="module")
def docs_directory(tmp_path_factory):
    """A working directory with the releases that docs/training.md builds."""
    project = Project(tmp_path_factory.mktemp("manual"))
    project.write_shard("00.jsonl.zst", make_pile_records(70, max_words=14))
    rng = random.Random(0)
    lines = (" ".join(rng.choices(WORDS[:11], k=rng.randint(10, 30))) for _ in range(80))
    (project.directory / "lines.txt").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.directory)
        for heading in (CAUSAL_HEADING, MASKED_HEADING):
            project.corpus_file.write_text(read_docs_example(heading, "yaml"))
            run_direct(project.corpus_file, None)
    return project.directory


@pytest.fixture(scope="module", params=[CAUSAL_HEADING, MASKED_HEADING], ids=["gpt2", "bert"])
def runs(request, docs_directory):
    return run_program("trainer.py", docs_directory, read_docs_example(request.param, "python"), STOP_STEP)


def test_loss_decreases_with_default_arguments(runs):
    losses = [step["loss"] for step in runs["uninterrupted"]]
    epoch_steps = len(losses) // 3
    assert mean(losses[-epoch_steps:]) < mean(losses[:epoch_steps]) - 0.01


def test_resumed_run_gets_the_batches_of_an_uninterrupted_run(runs):
    assert len(runs["uninterrupted"]) // 3 < len(runs["stopped"]) == STOP_STEP < len(runs["uninterrupted"])
    combined_steps = runs["stopped"] + runs["resumed"]
    assert [step["batch"] for step in combined_steps] == [step["batch"] for step in runs["uninterrupted"]]
    assert combined_steps[-1]["loss"] == pytest.approx(runs["uninterrupted"][-1]["loss"], abs=1e-4)


def test_padding_is_never_a_target(runs):
    for step in runs["uninterrupted"]:
        batch = step["batch"]
        assert any(label != -100 for labels in batch["labels"] for label in labels)
        for labels, mask in zip(batch["labels"], batch.get("attention_mask", []), strict=False):
            assert all(label == -100 for label, is_attended in zip(labels, mask, strict=True) if not is_attended)


def test_documented_mix_and_pytorch_loop_examples_run(docs_directory):
    code = f"""
import json, os, sys
os.chdir(sys.argv[1])
{read_docs_example("Mixing", "python")}
shares = [count / len(data) for count in data.counts]
{read_docs_example("A plain PyTorch loop", "python")}
print(json.dumps([shares, sample_count, len(data)]))
"""
    shares, sample_count, length = run_forked_script(code, docs_directory)
    assert shares == pytest.approx([0.7, 0.3], abs=0.01)
    assert sample_count == 2 * length


def test_torch_distributed_ranks_share_a_release_and_partition_the_global_order(gpt2_release, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    code = """
import json, multiprocessing, sys, shardmill, torch.distributed as distributed
from concurrent.futures import ProcessPoolExecutor

def run_rank(rank):
    distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
    releases = [shardmill.open_release(sys.argv[1]) if distributed.get_rank() == 0 else None]
    distributed.broadcast_object_list(releases)
    order = list(shardmill.Sampler(releases[0].tokens("train", 64), epochs=2))
    distributed.destroy_process_group()
    return order

with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
    print(json.dumps(list(pool.map(run_rank, range(2)))))
"""
    orders = run_forked_script(code, gpt2_release.path.parent, tmp_path / "rendezvous")
    global_order = list(Sampler(len(read_published_ids(gpt2_release)) // 64, epochs=2))
    assert orders == [global_order[0::2], global_order[1::2]]


def test_trainer_and_datasets_snippets_run_for_both_objectives(tmp_path, docs_directory, gpt2_release, bert_release):
    card = next((docs_directory / "data/releases/lines/all").glob("*/README.md")).read_text()
    snippets = [
        make_usage_snippets(release.manifest, str(release.path))["Trainer"][1]
        for release in (gpt2_release, bert_release)
    ]
    snippets.append(card.split("## Trainer\n\n```python\n")[1].split("```")[0])
    snippets[-1] = snippets[-1].replace("RELEASE", str(docs_directory / "data/releases/lines/all"))
    code = """
import json, os, sys, torch
os.chdir(sys.argv[1])
tokenizer, target_rates = sys.argv[2], []

class Model(torch.nn.Linear):
    def forward(self, input_ids, labels, attention_mask=None):
        target_rates[-1] = (labels != -100).float().mean().item()
        return {"loss": self.weight.sum()}

for snippet in sys.argv[4:]:
    model = Model(1, 1)
    target_rates.append(None)
    exec(snippet)
exec(sys.argv[3])
print("\\n" + json.dumps([target_rates, list(dataset["text"])]))
"""
    datasets_snippet = make_usage_snippets(gpt2_release.manifest, str(gpt2_release.path))["datasets"][1]
    target_rates, texts = run_forked_script(code, tmp_path, get_tokenizer_directory(BERT), datasets_snippet, *snippets)
    assert target_rates[0] == 1
    assert all(0.03 < rate < 0.25 for rate in target_rates[1:])
    assert texts == gpt2_release.read_texts()


def test_transformers_collators_accept_the_items(gpt2_release):
    code = """
import json, sys, shardmill, transformers as hf
from torch.utils.data import DataLoader
release, bert = shardmill.open_release(sys.argv[1]), hf.AutoTokenizer.from_pretrained(sys.argv[2])
masked, causal = release.texts("train", bert), release.texts("train")
collators = hf.DataCollatorForLanguageModeling(bert), hf.DataCollatorWithPadding(release.tokenizer())
batches = [next(iter(DataLoader(data, 16, collate_fn=collate))) for data, collate in zip((masked, causal), collators)]
gpt2 = release.texts("train", hf.AutoTokenizer.from_pretrained(sys.argv[3]))
shardmill.mix([(release.tokens("train"), 1), (gpt2, 1)])
print(json.dumps([((batch["labels"] != -100).sum() / batch["attention_mask"].sum()).item() for batch in batches]))
"""
    masked_rate, causal_rate = run_forked_script(
        code, gpt2_release.path, get_tokenizer_directory(BERT), get_tokenizer_directory()
    )
    assert 0.05 < masked_rate < 0.25 and causal_rate == 1


def test_show_and_card_name_the_setting_for_a_missing_format(project, untokenized_release):
    path = untokenized_release.path
    for page in (project.run_command("show", path).stdout, (path / "README.md").read_text()):
        assert all(title in page for title in ("Trainer", "datasets", "Megatron-LM", "Nanotron"))
        assert ".texts('train', tokenizer" in page and "formats: [nanotron]" in page
        assert "--train-data-path" not in page and "dataset_folder" not in page


def test_snippets_that_need_local_files_name_the_blob_uri_only_in_a_comment(gpt2_release):
    snippets = make_usage_snippets(gpt2_release.manifest, "az://data/releases/web/all/0123")
    assert all("az://" in snippets[title][1] for title in ("Trainer", "datasets"))
    for title in ("Megatron-LM", "Nanotron"):
        comment, _, code = snippets[title][1].partition("\n")
        assert comment.startswith("# It reads local files: copy 'az://data/releases/web/all/0123' to a disk")
        assert "RELEASE" in code and "az://" not in code


def test_datasets_import_no_trainer_or_pipeline_dependency(gpt2_release):
    code = """
import json, sys, shardmill
release = shardmill.open_release(sys.argv[1])
data = shardmill.mix([(release.tokens("train", 8), 1), (release.texts("train"), 1)])
data.__getitems__(shardmill.Sampler(data))
print(json.dumps(list(sys.modules)))
"""
    forbidden_modules = {"airflow", "torch", "transformers", "pydantic", "yaml", "duckdb", "jinja2", "datasets"}
    assert not forbidden_modules & set(run_reader_script(code, gpt2_release.path))
