"""The plan: everything that a run's stages read, frozen when the run starts. It holds no secret."""

from functools import cached_property
from itertools import pairwise
from typing import Any

from shardmill.artifacts.records import PlanRoots
from shardmill.config.corpus import Corpus
from shardmill.curation.step_files import StepInputs
from shardmill.mixture.sources import MixSource
from shardmill.release.references import Reference
from shardmill.release.relative_paths import RelativePaths
from shardmill.sources import Source
from shardmill.sources.bundles import bundle_small_shards
from shardmill.sources.partial_read import PartialRead
from shardmill.sources.skip_rules import SkippedFile
from shardmill.storage import StoredFile
from shardmill.tokenization.files import TokenizerInfo


def get_library_version(stage_versions: dict[str, int | str]) -> str:
    """Return the name and the version of the library that encodes the text."""
    return str(stage_versions["tokenize"]).partition(" ")[2]


class Plan(PlanRoots, dict=True):
    id: str
    partition: str
    settings: dict[str, Any]
    #: A digest of the settings, code and files that decide the release's content.
    recipe_digest: str
    stage_versions: dict[str, int | str]
    #: The corpus file's directory, from which scorers are imported.
    directory: str
    sources: list[Source]
    skipped: list[SkippedFile]
    tokenizer: TokenizerInfo | None
    tokenizer_files: dict[str, StoredFile]
    scorer_fingerprints: dict[str, str]
    #: By step name.
    step_inputs: dict[str, StepInputs]
    #: The releases of `dedup.against`, or of `mixture`.
    references: list[Reference]
    mixture: list[MixSource]
    #: The N of `run --trial N`.
    trial_records: int | None
    partial_read: PartialRead | None = None
    #: Indexes in `sources` that no bundle spans.
    segment_stops: tuple[int, ...] = ()

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus.model_validate(self.settings)

    @cached_property
    def items(self) -> list[Source]:
        """What `download` and `validate` are mapped over: `sources`, with the small ones in bundles."""
        schema = self.corpus.schema_
        # Whole files are in groups already, and a part cannot be excluded for only some of its shards.
        is_unbundled = schema.document == "file" or schema.on_drift == "exclude"
        segments = (self.sources[start:stop] for start, stop in pairwise([0, *self.segment_stops, len(self.sources)]))
        return self.sources if is_unbundled else [item for shards in segments for item in bundle_small_shards(shards)]

    @property
    def reference_titles(self) -> list[str]:
        return [reference.title for reference in self.references]

    @cached_property
    def provenance_uris(self) -> list[str]:
        """Each shard's `provenance.uri`. Empty without `publish.provenance`."""
        uris = [source.uri for source in self.sources] if self.corpus.publish.provenance else []
        unread_uris = self.partial_read.unread_uris if self.partial_read else []
        paths = RelativePaths(self.corpus.source.patterns, uris + unread_uris, is_local_only=False)
        return list(map(paths.convert_uri, uris))
