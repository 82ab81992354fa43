"""Validated, tokenized, versioned datasets from raw language-model corpora."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill.common.errors import ShardmillError

if TYPE_CHECKING:
    from shardmill.api.building import build
    from shardmill.api.reading import read
    from shardmill.api.release import Release, open_release
    from shardmill.train.mixing import mix
    from shardmill.train.sampler import Sampler

__all__ = ["Release", "Sampler", "ShardmillError", "build", "mix", "open_release", "read"]

# Imported on first use, so that the CLI starts and DAG files parse without loading Arrow.
_LAZY_EXPORTS = {
    "build": "api.building",
    "read": "api.reading",
    "Release": "api.release",
    "open_release": "api.release",
    "mix": "train.mixing",
    "Sampler": "train.sampler",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(import_module(f"shardmill.{_LAZY_EXPORTS[name]}"), name)
