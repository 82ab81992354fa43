"""Runs one step on texts, without a pipeline."""

from pathlib import Path

import pyarrow as pa

from shardmill.config.corpus import Corpus
from shardmill.curation.step import get_step_class
from shardmill.curation.step_files import StepEnvironment
from shardmill.storage.credentials import Credentials


def load_step(entry, directory=Path(), fields=None):
    """`entry` is an element of `steps`, and `fields` is `schema.fields`."""
    values = {"name": "test", "source": "raw", "schema": {"fields": fields}, "steps": [entry]}
    corpus = Corpus.model_validate(values, context={"directory": directory.absolute()})
    (entry,), environment = corpus.steps, StepEnvironment(corpus, directory.absolute(), Credentials())
    step_class = get_step_class(entry)
    inputs = step_class.resolve_inputs(entry.name, entry.settings, environment)
    step = step_class(entry.name, entry.settings, inputs, environment)
    step.load_resources()
    return step


def process_texts(step, texts, **columns):
    columns = {"text": pa.array(texts, pa.string()), "extra": pa.nulls(len(texts), pa.string()), **columns}
    return step.process_batch(pa.table(columns))


def get_drop_reasons(step, texts, **columns):
    reasons = process_texts(step, texts, **columns).drop_reasons
    return [None] * len(texts) if reasons is None else reasons.to_pylist()


def get_edited_texts(step, texts):
    """Returns each text as the step leaves it."""
    if (edited := process_texts(step, texts).edited_text) is None:
        return list(texts)
    edited.validate(full=True)
    return [old if new is None else new for old, new in zip(texts, edited.to_pylist(), strict=True)]
