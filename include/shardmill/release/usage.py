"""Code snippets that load a release in each supported trainer."""

import json
from collections import defaultdict
from shlex import quote

from shardmill.formats.nanotron import get_token_size
from shardmill.release.manifest import Manifest

#: Megatron-LM's names for the held-out splits.
_MEGATRON_FLAGS = {"validation": "valid", "valid": "valid", "val": "valid", "test": "test"}
_TOKENIZE_SETTING, _NANOTRON_SETTING = "`tokenize: {tokenizer: NAME}`", "`publish: {formats: [nanotron]}`"
_MISSING_FORMAT_HINT = "# This release does not have the required format. Add {} to the corpus file, and run it again."
_DOWNLOAD_HINT = "# It reads local files: copy {!r} to a disk, and replace RELEASE with that directory.\n"


def make_usage_snippets(manifest: Manifest, location: str) -> dict[str, tuple[str, str]]:
    """Return the language and the code of each snippet, by title."""
    split = min(manifest["splits"], key=lambda name: (name != "train", name in _MEGATRON_FLAGS))
    formats, has_tokens = {file["format"] for file in manifest["files"]}, bool(manifest["tokenizer"])
    open_call = f"shardmill.open_release({location!r})"
    method_call = f"tokens({split!r}, seq_len=512)" if has_tokens else f"texts({split!r}, tokenizer, max_length=512)"
    trainer = (
        f"import shardmill\nfrom transformers import Trainer\ndata = {open_call}.{method_call}\n"
        "Trainer(model, train_dataset=data, data_collator=data.collator).train()"
    )
    if "://" in location:
        directory, hint = "RELEASE", _DOWNLOAD_HINT.format(location)
        datasets = f"import shardmill\ndataset = {open_call}.dataset({split!r})"
    else:
        directory, hint = location, ""
        datasets = f"from datasets import load_dataset\ndataset = load_dataset({location!r}, split={split!r})"
    megatron = _MISSING_FORMAT_HINT.format(_TOKENIZE_SETTING)
    if "megatron" in formats:
        megatron = hint + _make_megatron_command(manifest, directory, split)
    nanotron = _MISSING_FORMAT_HINT.format(("" if has_tokens else f"{_TOKENIZE_SETTING} and ") + _NANOTRON_SETTING)
    if "nanotron" in formats:
        nanotron = hint + _make_nanotron_config(manifest, directory, split)
    python_snippets = {"Trainer": ("python", trainer), "datasets": ("python", datasets)}
    return python_snippets | {"Megatron-LM": ("bash", megatron), "Nanotron": ("yaml", nanotron)}


def _make_megatron_command(manifest: Manifest, directory: str, main_split: str) -> str:
    """Weight each file by its size: Megatron-LM stops a blend without weights after one epoch.

    The shell reads the sizes, so the command stays short for thousands of files.
    """
    held_out = defaultdict(list)
    for name in manifest["splits"]:
        # A mixture has one such split for each source: validation_NAME.
        if name != main_split and (
            flag := _MEGATRON_FLAGS.get(name.partition("_")[0] if manifest.get("mix") else name)
        ):
            held_out[flag].append(name)
    # Megatron-LM evaluates a test split only together with a validation split.
    splits = {"train": [main_split]} | (held_out if "valid" in held_out else {})
    lines = [f"release={quote(directory)}"]
    arguments = ["torchrun pretrain_gpt.py $MODEL_ARGS"]
    for flag, names in splits.items():
        patterns = " ".join(f'"$release"/megatron/{quote(name)}/*.bin' for name in names)
        lines.append(
            f'{flag}_blend=(); for file in {patterns}; do {flag}_blend+=($(wc -c < "$file") "${{file%.bin}}"); done'
        )
        arguments.append(f'--{flag}-data-path "${{{flag}_blend[@]}}"')
    if "valid" not in splits:
        arguments.append("--eval-iters 0")
    arguments.append('--tokenizer-type HuggingFaceTokenizer --tokenizer-model "$release"/tokenizer')
    # Without this, Megatron writes its indexes into the release.
    arguments.append("--data-cache-path megatron-cache")
    return "\n".join([*lines, " \\\n  ".join(arguments)])


def _make_nanotron_config(manifest: Manifest, directory: str, split: str) -> str:
    """Nanotron asserts that the dataset has the model's `vocab_size` and the config's tokenizer name."""
    # It also asserts that this name equals the one in a .ds.metadata file, if the release has one.
    has_metadata = any(file["path"].endswith(".ds.metadata") for file in manifest["files"])
    tokenizer_name = manifest["tokenizer"]["name"] if has_metadata else f"{directory}/tokenizer"
    quoted_name = json.dumps(tokenizer_name, ensure_ascii=False)
    vocab_size = manifest["tokenizer"]["vocab_size"]
    return (
        "# Merge these keys into your model's config.\n"
        "model:\n"
        "  model_config:\n"
        f"    vocab_size: {vocab_size}\n"
        "tokenizer:\n"
        f"  tokenizer_name_or_path: {quoted_name}\n"
        "data_stages:\n"
        f"  - name: {json.dumps(manifest['name'])}\n"
        "    start_training_step: 1\n"
        "    data:\n"
        "      seed: 42\n"
        "      dataset:\n"
        f"        dataset_folder: [{json.dumps(f'{directory}/nanotron/{split}', ensure_ascii=False)}]\n"
        f"        tokenizer_name: {quoted_name}\n"
        f"        vocab_size: {vocab_size}\n"
        f"        token_size_in_bytes: {get_token_size(vocab_size)}"
    )
