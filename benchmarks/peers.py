"""The baselines, each configured as its docs recommend: `peers.py NAME SHARDS OUTPUT_DIRECTORY ARGUMENT`."""

import io
import os
import string
import sys
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import batched, islice
from multiprocessing import Pool
from pathlib import Path

EOS, EOS_ID = "<|endoftext|>", 50256
CPU_COUNT = os.process_cpu_count()
#: datatrove's default, 14 bands of 8.
PEER_HASH_COUNT = 112


def _run_stage(steps: Sequence[object], task_count: int, log_directory: Path) -> None:
    from datatrove.executor import LocalPipelineExecutor

    # datatrove's workers fail under forkserver, the default start method since Python 3.14.
    LocalPipelineExecutor(list(steps), task_count, CPU_COUNT, logging_dir=str(log_directory), start_method="fork").run()


def run_datatrove(shards: Path, output: Path, tokenizer_file: str, curation_steps: Sequence[object] = ()) -> None:
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    options = {"tokenizer_name_or_path": tokenizer_file, "eos_token": EOS, "shuffle_documents": False}
    steps = [JsonlReader(str(shards)), *curation_steps, DocumentTokenizer(str(output / "tokens"), **options)]
    _run_stage(steps, len(list(shards.iterdir())), output / "logs")


def run_datatrove_recipe(shards: Path, output: Path, tokenizer_file: str) -> None:
    """The filters, the four stages of MinHash, then redaction and tokenizing."""
    from datatrove.pipeline import filters
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    filtered, signatures, pairs, removed = (
        str(output / name) for name in ("filtered", "signatures", "pairs", "removed")
    )
    gopher_steps = filters.GopherRepetitionFilter(), filters.GopherQualityFilter()
    filter_steps = (
        *gopher_steps,
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
    )
    shard_count = len(list(shards.iterdir()))
    stages = [
        ([JsonlReader(str(shards)), *filter_steps, JsonlWriter(filtered)], shard_count),
        ([JsonlReader(filtered), minhash.MinhashDedupSignature(signatures)], shard_count),
        ([minhash.MinhashDedupBuckets(signatures, pairs)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(pairs, removed)], 1),
    ]
    for index, (steps, task_count) in enumerate(stages):
        _run_stage(steps, task_count, output / f"logs-{index}")
    run_datatrove(Path(filtered), output, tokenizer_file, [minhash.MinhashDedupFilter(removed), PIIFormatter()])


def run_datatrove_gopher(shards: Path, output: Path, stride: str) -> None:
    """Prints the MB per CPU second of the filters alone, on every `stride`th document, with spaCy already loaded."""
    from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter
    from datatrove.pipeline.readers import JsonlReader

    documents = list(islice(JsonlReader(str(shards))(), 0, None, int(stride)))
    repetition_filter, quality_filter = GopherRepetitionFilter(), GopherQualityFilter()
    quality_filter.filter(documents[0])
    start_time = time.process_time()
    for document in documents:
        if repetition_filter.filter(document) is True:
            quality_filter.filter(document)
    print(sum(len(document.text.encode()) for document in documents) / 1e6 / (time.process_time() - start_time))


def _read_texts(shards: Path, stride: str) -> list[str]:
    from datatrove.pipeline.readers import JsonlReader

    return [document.text for document in islice(JsonlReader(str(shards))(), 0, None, int(stride))]


def _print_rate(sign_texts: Callable[[list[str]], object], texts: list[str]) -> None:
    """Prints the MB per CPU second, after a first call that loads the library."""
    sign_texts(texts[:10])
    start_time = time.process_time()
    sign_texts(texts)
    seconds = time.process_time() - start_time
    print(sum(len(text.encode()) for text in texts) / 1e6 / seconds)


def sign_with_datatrove(shards: Path, output: Path, stride: str) -> None:
    from datatrove.pipeline.dedup import MinhashDedupSignature

    step = MinhashDedupSignature(str(output))

    def sign_texts(texts: list[str]) -> object:
        return [step.get_signature(shingles) for shingles in map(step.get_shingles, texts) if shingles.size]

    _print_rate(sign_texts, _read_texts(shards, stride))


def sign_with_daft(shards: Path, output: Path, stride: str) -> None:
    import daft
    from daft.functions import minhash, normalize

    text = normalize(daft.col("text"), remove_punct=True, lowercase=True, white_space=True)
    signature = minhash(text, num_hashes=PEER_HASH_COUNT, ngram_size=5, hash_function="xxhash")
    _print_rate(
        lambda texts: daft.from_pydict({"text": texts}).select(signature).collect(), _read_texts(shards, stride)
    )


def sign_with_rensa(shards: Path, output: Path, stride: str) -> None:
    """rensa takes lists of shingles, which its users make in Python."""
    from rensa import RMinHash

    punctuation = str.maketrans("", "", string.punctuation)

    def list_shingles(text: str) -> list[str]:
        words = text.lower().translate(punctuation).split()
        return list(map(" ".join, zip(*(words[offset:] for offset in range(5)), strict=False)))

    def sign_texts(texts: list[str]) -> object:
        batches = (list(map(list_shingles, batch)) for batch in batched(texts, 32, strict=False))
        return [RMinHash.digest_matrix_from_token_sets(batch, PEER_HASH_COUNT, 1) for batch in batches]

    _print_rate(sign_texts, _read_texts(shards, stride))


def run_datasets_map(shards: Path, output: Path, tokenizer_file: str) -> None:
    import datasets
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file)

    def encode_batch(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        encodings = tokenizer.encode_batch_fast(batch["text"], add_special_tokens=False)
        return {"ids": [[*encoding.ids, EOS_ID] for encoding in encodings]}

    files = sorted(map(str, shards.iterdir()))
    rows = datasets.load_dataset("json", data_files=files, split="train", cache_dir=str(output), num_proc=CPU_COUNT)
    features = datasets.Features({"ids": datasets.List(datasets.Value("uint16"))})
    options = {"remove_columns": rows.column_names, "features": features, "cache_file_name": str(output / "ids.arrow")}
    rows.map(encode_batch, batched=True, num_proc=CPU_COUNT, **options)


def _tokenize_shard(shard: Path, output: Path, tokenizer_file: str) -> None:
    import numpy as np
    import orjson
    import tokenizers
    import zstandard

    tokenizers.set_max_threads(1)
    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file).compile()
    eos = np.array([EOS_ID])
    with (
        io.BufferedReader(zstandard.open(shard, "rb"), 1 << 20) as lines,
        (output / f"{shard.name}.ds").open("wb") as ids,
    ):
        while batch := lines.readlines(4 << 20):
            texts = [orjson.loads(line)["text"] for line in batch]
            encodings = tokenizer.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)
            arrays = [array for encoding in encodings for array in (np.from_dlpack(encoding.ids_dlpack), eos)]
            ids.write(np.concatenate(arrays, dtype=np.uint16, casting="unsafe"))


def run_bare_script(shards: Path, output: Path, tokenizer_file: str) -> None:
    """tokenizers 1.0 with a process per core: no checks, no index, no text."""
    tasks = [(shard, output, tokenizer_file) for shard in sorted(shards.iterdir())]
    with Pool(CPU_COUNT) as pool:
        pool.starmap(_tokenize_shard, tasks, chunksize=1)


def read_with_loop(shards: Path, output: Path, parser: str) -> None:
    import zstandard

    parse_line, character_count = import_module(parser).loads, 0
    for shard in sorted(shards.iterdir()):
        with zstandard.open(shard, "rt", encoding="utf-8") as lines:
            character_count += sum(len(parse_line(line)["text"]) for line in lines)
    print(character_count)


def copy_with_jsonlines(shard: Path, output: Path, record_count: str) -> None:
    import jsonlines
    import zstandard

    with (
        zstandard.open(shard, "rt", encoding="utf-8") as lines,
        zstandard.open(output / "mini.jsonl.zst", "wt", encoding="utf-8") as sink,
    ):
        jsonlines.Writer(sink).write_all(islice(jsonlines.Reader(lines), int(record_count)))


PEERS = {
    "datatrove": run_datatrove,
    "datatrove recipe": run_datatrove_recipe,
    "datatrove gopher": run_datatrove_gopher,
    "datatrove signatures": sign_with_datatrove,
    "daft signatures": sign_with_daft,
    "rensa signatures": sign_with_rensa,
    "datasets.map": run_datasets_map,
    "bare script": run_bare_script,
    "read": read_with_loop,
    "mini": copy_with_jsonlines,
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
