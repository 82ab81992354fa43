"""The declaration of a stage. It names its function, so that parsing a DAG imports no stage's libraries."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from shardmill.config.corpus import Corpus


class Stage(NamedTuple):
    name: str
    #: Increase it when the same inputs and settings would give a different result.
    version: int
    #: In the module `shardmill.stages.NAME`, or `module`. docs/design.md lists the parameters that it can request.
    function: str
    #: `plan` for one call per shard, or the stage whose result has the `items`. None for a single call.
    mapped_over: str | None = None
    #: Maps a parameter of `function` to the earlier stage whose result it receives.
    inputs: Mapping[str, str] = {}
    get_worker_count: Callable[[], int] = lambda: 1
    is_needed: Callable[[Corpus], object] = lambda corpus: True
    #: A distribution whose version affects the result, and so is part of the stage's version.
    library: str = ""
    #: Whether the other items continue after one has failed.
    isolates_errors: bool = False
    #: Whether it only spreads a later stage's work over Airflow's workers. That stage computes whatever is missing.
    is_prefetch: bool = False
    #: The pool and the task limit that it counts against in Airflow.
    load: Literal["source", "compute"] = "compute"
    #: Distinguishes stages that share a name and a version.
    variant: str = ""
    module: str = ""

    @property
    def task_id(self) -> str:
        return f"{self.name}_{self.variant}" if self.variant else self.name
