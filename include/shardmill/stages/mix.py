"""Mix: list the files of a mixture's sources, count their tokens, and select each source's share."""

import math
from collections import defaultdict
from contextlib import ExitStack

import msgspec

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import Selection
from shardmill.common.progress import ProgressCallback, log
from shardmill.config.environment import get_tokenizer_thread_count
from shardmill.mixture.counting import FileCounter
from shardmill.mixture.files import SourceFile, list_source_files
from shardmill.mixture.held_out import HeldOutHashes
from shardmill.mixture.layout import create_mix_groups
from shardmill.mixture.sampling import ReleaseSlice, SourceSampler, set_candidate_fraction
from shardmill.mixture.sizes import check_source_sizes, log_excess
from shardmill.shuffling.order import list_mini_shards
from shardmill.stages.plan import Plan


class FileList(msgspec.Struct):
    items: list[SourceFile]
    #: The tokens of each source's train; an estimate where ids are not copied.
    token_estimates: dict[str, int]


def list_files(plan: Plan, file_counter: FileCounter) -> FileList:
    assert plan.corpus.mix
    result = FileList([], {})
    for source in plan.mixture:
        files = list(list_source_files(source, file_counter.references, plan.corpus.mix.seed))
        train_files = [file for file in files if file.split == "train"]
        estimate = result.token_estimates[source.name] = max(file_counter.estimate_tokens(train_files), 1)
        if source.token_count:
            set_candidate_fraction(train_files, source.token_count / estimate)
        result.items += [file for file in files if source.token_count or file.split != "train"]
    has_held_out = any(file.split != "train" for file in result.items)
    for file in result.items:
        file.needs_hashes = has_held_out
    return result


def count_file(
    file: SourceFile, file_counter: FileCounter, advance: ProgressCallback, concurrent_shards: float
) -> None:
    file_counter.count_file(file, math.ceil(get_tokenizer_thread_count() / concurrent_shards), advance)


def select_mixture(files: FileList, plan: Plan, cache: ArtifactCache, file_counter: FileCounter) -> Selection:
    def create_selection() -> Selection:
        selection, held_out = Selection([]), defaultdict[str, list[ReleaseSlice]](list)
        for file in (file for file in files.items if file.split != "train"):
            held_out[file.split].append(ReleaseSlice(file, file.document_count, 1, file.start_index))
        sections = {"train": _draw_train(files.items, plan, file_counter, selection)}
        sections |= {split: [slices] for split, slices in held_out.items()}
        for split, split_sections in sections.items():
            selection.groups += (groups := list(create_mix_groups(split, split_sections, corpus, file_counter, key)))
            selection.items += list_mini_shards(groups, corpus.publish.shard_size, cache.stage_versions["shuffle"])
        selection.dropped_counts = {"held_out": sum(totals.held_out_count for totals in selection.mix.values())}
        return selection

    corpus = plan.corpus
    assert corpus.mix
    settings = corpus.mix.seed, corpus.shuffle_seed, corpus.publish.shard_size, cache.stage_versions["shuffle"]
    inputs = [reference.digest for reference in plan.references]
    key = cache.make_key("select", "selections", inputs, plan.mixture, files, settings, file_counter.fingerprint)
    selection = cache.get_or_create(key, Selection, create_selection)
    if not plan.trial_records:
        log_excess(plan.mixture, selection.mix)
    document_count = sum(shard.document_count for shard in selection.items)
    log.info("select: %s documents in %s mini-shards", f"{document_count:,}", f"{len(selection.items):,}")
    return selection


def _draw_train(
    files: list[SourceFile], plan: Plan, counter: FileCounter, selection: Selection
) -> list[list[ReleaseSlice]]:
    """Return each source's slices, and add its totals to `selection`."""
    held_out_files, train_files = [file for file in files if file.split != "train"], defaultdict(list)
    for file in (file for file in files if file.split == "train"):
        train_files[file.source_name].append(file)
    sources, sections = [source for source in plan.mixture if source.token_count], []
    with ExitStack() as stack:
        held_out = HeldOutHashes(
            stack, (counter.read_ledger(counter.count_file(file))["hash"] for file in held_out_files)
        )
        samplers = {
            source.name: SourceSampler(source, train_files[source.name], counter, held_out) for source in sources
        }
        draws = {name: sampler.compute_draw() for name, sampler in samplers.items()}
        available_tokens = {name: sampler.available_tokens for name, sampler in samplers.items()}
        check_source_sizes(sources, available_tokens, " that no held-out split has" if held_out_files else "")
        for name, sampler in samplers.items():
            slices, selection.mix[name] = sampler.create_slices(draws[name])
            sections.append(slices)
    return sections
