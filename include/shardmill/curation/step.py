"""The base class of the steps, and their creation from a plan."""

import threading
from collections.abc import Iterable
from importlib import import_module
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.common.hashing import compute_digest
from shardmill.config.steps import StepEntry
from shardmill.config.steps.base import StepSettings
from shardmill.curation.processor import DocumentProcessor
from shardmill.curation.step_files import StepEnvironment, StepInputs


class Step[S: StepSettings](DocumentProcessor[S]):
    """`process_batch` is called on several threads, after `load_resources`.

    Its batch has at least one row, in one chunk: `text`, the declared fields and `extra`. No text is blank.
    Its `drop_reasons` are rule names, as strings or a dictionary array. With `action: drop`, a signal that was not
    computed, because an earlier rule had failed, may be null or NaN.
    A signal outside `signal_types` appears only in samples.
    """

    #: Increase it when the same settings and files would give a different result.
    version: ClassVar[int] = 1
    #: The settings that do not affect the result, or that `resolve_inputs` represents by content.
    unhashed_keys: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, name: str, settings: S, inputs: StepInputs, environment: StepEnvironment) -> None:
        values = settings.model_dump(exclude=set(self.unhashed_keys), exclude_defaults=True)
        files = [(file.label, file.sha256) for file in inputs.files]
        super().__init__(settings, compute_digest(type(self).__name__, self.version, values, files, inputs.digest))
        self.name, self.inputs, self.environment = name, inputs, environment
        self.earlier_steps = StepList()

    @classmethod
    def resolve_inputs(cls, name: str, settings: S, environment: StepEnvironment) -> StepInputs:
        """Called for every plan, also if its release exists."""
        return StepInputs()

    @property
    def is_slow(self) -> bool:
        """Whether its output is worth storing, so that an edit to a later step does not run it again."""
        return False

    def load_resources(self) -> None:
        """Load files, models or code, once per process. Raise UsageError if they are invalid."""

    def describe_resources(self) -> dict[str, Any]:
        """Return facts about the loaded resources, for the manifest. They include no entry's text."""
        return {}


def get_step_class(entry: StepEntry) -> type[Step[Any]]:
    module = import_module(f"shardmill.curation.steps.{entry.type}")
    return next(item for item in Step.__subclasses__() if item.__module__ == module.__name__)


class StepList(list[tuple[StepEntry, Step]]):
    """A plan's steps, in their order."""

    def __init__(self, steps: Iterable[tuple[StepEntry, Step]] = ()) -> None:
        super().__init__(steps)
        self._lock, self._loaded_names = threading.Lock(), set[str]()

    def get_fingerprints(self) -> list[str]:
        return [step.fingerprint for _, step in self]

    def redact_texts(self, texts: list[str]) -> list[str]:
        """Return `texts` as the `redact` steps among these would leave them."""
        for entry, step in self:
            if entry.type == "redact" and texts:
                batch = pa.table({"text": texts, "extra": pa.nulls(len(texts), pa.string())})
                texts = pc.coalesce(step.process_batch(batch).edited_text, batch["text"]).to_pylist()
        return texts

    def load_steps(self, indexes: slice) -> list[tuple[StepEntry, Step]]:
        """Return the steps at `indexes`, each with its resources loaded."""
        with self._lock:
            for entry, step in self[indexes]:
                if entry.name not in self._loaded_names:
                    step.load_resources()
                    self._loaded_names.add(entry.name)
        return self[indexes]


def create_steps(entries: list[StepEntry], inputs: dict[str, StepInputs], environment: StepEnvironment) -> StepList:
    steps = StepList()
    for entry in entries:
        step = get_step_class(entry)(entry.name, entry.settings, inputs[entry.name], environment)
        step.earlier_steps = StepList(steps)
        steps.append((entry, step))
    return steps
