"""Builds datasets from printed recipes, with Megatron-LM's own parser and builder and with Nanotron's file reader."""

import contextlib
import json
import sys
from collections import Counter
from pathlib import Path

from datatrove.utils.dataset import DatatroveFolderDataset
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.tokenizers.utils.build_tokenizer import build_tokenizer
from megatron.training.arguments import parse_args
from megatron.training.utils import get_blend_and_blend_per_split
from transformers import AutoTokenizer


def build_megatron_datasets(arguments, sample_count):
    sys.argv = arguments
    args = parse_args()
    args.rank = 0
    tokenizer = build_tokenizer(args)
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=args.seq_length,
        blend_per_split=get_blend_and_blend_per_split(args)[1],
        path_to_cache=args.data_cache_path,
        tokenizer=tokenizer,
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    eval_sample_count = sample_count if args.eval_iters else 0
    sizes = [sample_count, eval_sample_count, eval_sample_count]
    datasets = BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()
    return {
        "eval_iters": args.eval_iters,
        "eos_id": tokenizer.eod,
        "token_counts": [
            None
            if dataset is None
            else Counter(token for index in range(sample_count) for token in dataset[index]["tokens"].tolist())
            for dataset in datasets
        ],
    }


def read_nanotron_dataset(settings):
    (directory,) = settings["dataset_folder"]
    tokenizer = AutoTokenizer.from_pretrained(settings["tokenizer_name"])
    dataset = DatatroveFolderDataset(directory, 9, filename_pattern="*.ds", token_size=settings["token_size_in_bytes"])
    return {"vocab_size": len(tokenizer), "eos_id": tokenizer.eos_token_id, "ids": dataset[0]["input_ids"].tolist()}


request_path = Path(sys.argv[1])
request = json.loads(request_path.read_text())
with contextlib.chdir(request_path.parent):
    results = {
        case: {
            "megatron": build_megatron_datasets(recipes["megatron"], request["sample_count"]),
            "nanotron": read_nanotron_dataset(recipes["nanotron"]),
        }
        for case, recipes in request["cases"].items()
    }
print(json.dumps(results))
