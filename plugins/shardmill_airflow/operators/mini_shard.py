"""The mini_shard DAG's task. Its form can name only what a corpus file already names."""

import re
from typing import TYPE_CHECKING, NamedTuple

from airflow.sdk import Context
from msgspec.structs import replace

from shardmill.artifacts.layout import DEMO, MINI_SHARDS
from shardmill.common.errors import NotFoundError, UsageError, format_names
from shardmill.common.locations import get_scheme, normalize_uri, redact_secrets
from shardmill.common.units import format_count
from shardmill.config.corpus import Corpus
from shardmill.storage.credentials import Credentials
from shardmill_airflow.corpora import find_corpora, get_dag_id
from shardmill_airflow.credentials import ConnectionCredentials
from shardmill_airflow.forms import get_validated_params
from shardmill_airflow.operators.base import ShardmillOperator

if TYPE_CHECKING:
    from shardmill.sources.source import MemberFilter


class _Shard(NamedTuple):
    corpus: Corpus
    partition: str
    #: With the secrets of a signed URL.
    location: str
    member_filter: MemberFilter | None


class MiniShardOperator(ShardmillOperator):
    """Copies the first `records` records of `source` to `mini/name` in its corpus's store. All three are params."""

    def run_task(self, context: Context) -> str:
        from shardmill.api.mini_shard import copy_head
        from shardmill.pipeline.planning import open_corpus_store

        params, credentials = get_validated_params(context), ConnectionCredentials()
        corpora = _ShardIndex(credentials)
        source = params["source"].strip()
        shard = corpora.find_first_shard(source) or corpora.find_shard(source)
        if shard is None:
            raise corpora.make_unknown_source_error(source)
        corpus = shard.corpus
        store, path = open_corpus_store(corpus, credentials), f"{MINI_SHARDS}/{params['name']}"
        target, conn_ids = store.get_uri(path), (corpus.conn_id, corpus.source.conn_id)
        if store.stat_file(path) and (existing := corpora.find_shard(target)):
            raise UsageError(f"{target}: is a shard of the corpus {existing.corpus.name}. Use another name.")
        options = corpus.schema_.read_options
        records = params["records"]
        location = copy_head(shard.location, target, records, credentials, *conn_ids, options, shard.member_filter)
        summary = f"copied the first {format_count(records, 'record')} of {redact_secrets(shard.location)}"
        self.log.info("%s, partition %s: %s to %s", corpus.name, shard.partition, summary, location)
        return location


class _ShardIndex:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._discovery = find_corpora()
        configured = [item for item in self._discovery.valid.values() if not item.corpus.mix]
        self.by_name = {corpus.name: corpus for _, corpus in configured}
        self._directories = {corpus.name: file.parent for file, corpus in configured}

    def make_unknown_source_error(self, source: str) -> UsageError:
        if rejected := self._discovery.rejected.get(get_dag_id(source.partition("/")[0])):
            return UsageError(rejected.error)
        message = (
            f"{redact_secrets(source)}: is not a shard of a configured corpus. Give a shard's location, or for "
            f"a corpus's first shard, its name: {format_names(self.by_name)}."
        )
        if errors := self._discovery.errors:
            message = "\n".join([f"{message} If it belongs to an invalid corpus file, fix that:", *errors])
        return UsageError(message)

    def find_first_shard(self, name_and_partition: str) -> _Shard | None:
        """For CORPUS or CORPUS/PARTITION."""
        name, _, partition = name_and_partition.partition("/")
        if name not in self.by_name:
            return None
        if self.by_name[name].is_partitioned and not partition:
            raise UsageError(f"{name} has partitions. Give the source as {name}/PARTITION.")
        return self._list_shards(self.by_name[name], partition)[0]

    def find_shard(self, location: str) -> _Shard | None:
        """The location is only compared with what the corpora list. It is never opened."""
        from shardmill.sources.members import split_member_pattern

        location, member_pattern = split_member_pattern(location)
        normalized = normalize_uri(location)

        def is_match(shard: _Shard) -> bool:
            member_patterns = shard.member_filter.patterns if shard.member_filter else ()
            return normalize_uri(shard.location) == normalized and member_pattern in ("", *member_patterns)

        for corpus in self.by_name.values():
            patterns = [split_member_pattern(pattern)[0] for pattern in corpus.source.patterns]
            for partition in {_match_partition(pattern, normalized) for pattern in patterns} - {""}:
                try:
                    shards = self._list_shards(corpus, partition)
                except NotFoundError:
                    continue
                if match := next(filter(is_match, shards), None):
                    return match._replace(member_filter=_narrow_filter(match.member_filter, member_pattern))
        return None

    def _list_shards(self, corpus: Corpus, partition: str) -> list[_Shard]:
        """Ignore `source.max_files`. The shards of train come first."""
        from shardmill.pipeline.listing import list_shards, resolve_partition
        from shardmill.pipeline.planning import open_corpus_store
        from shardmill.sources import SourceResolver

        partition = resolve_partition(corpus, partition)
        unlimited = corpus.model_copy(update={"source": corpus.source.model_copy(update={"max_files": None})})
        sources = SourceResolver(self._credentials, corpus.source.conn_id)
        store = open_corpus_store(corpus, self._credentials)
        shards = list_shards(unlimited, self._directories[corpus.name], partition, sources, store).shards
        shards.sort(key=lambda shard: shard.split != "train")
        return [_Shard(corpus, partition, sources.get_signed_uri(shard), shard.member_filter) for shard in shards]


def _narrow_filter(member_filter: MemberFilter | None, pattern: str) -> MemberFilter | None:
    """A split may have several patterns in one archive, of which the form names one."""
    return replace(member_filter, patterns=(pattern,)) if member_filter and pattern else member_filter


def _match_partition(pattern: str, location: str) -> str:
    """Return the partition in which `pattern` may list `location`, or "". This avoids listing every corpus."""
    if get_scheme(pattern) == "demo":
        return "all" if f"/{DEMO}/" in location else ""
    regex = re.escape(normalize_uri(pattern))
    regex = re.sub(r"\\\*\\\*/|\\\[[^/]*?\\\]|\\[*?]", ".*?", regex)
    regex = regex.replace(r"\{partition\}", r"(?P<key>[\w.=-]+)", 1).replace(r"\{partition\}", "(?P=key)")
    match = re.fullmatch(f"{regex.rstrip('/')}(/.*)?", location)
    return match.groupdict().get("key", "all") if match else ""
