"""py3langid's model, run by a kernel. The library's own classifier holds the GIL and is many times slower."""

import io
import unicodedata
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from py3langid.langid import MODEL_DIR, MODEL_FILE
from py3langid.modelio import load_model

from shardmill.common.errors import ShardmillError
from shardmill.common.hashing import compute_digest, compute_file_digest
from shardmill.config.environment import get_cache_directory
from shardmill.curation.kernels.language_samples import sample_texts
from shardmill.curation.kernels.language_scores import WEIGHT_SCALE, LanguageTables, sum_feature_weights
from shardmill.curation.kernels.utf8 import get_string_buffers
from shardmill.curation.language.prediction import Predictions, make_predictions
from shardmill.storage.local import LocalStore

#: A text whose first sample scores under MIN_FIRST_SCORE is classified again on the second.
FIRST_SAMPLE_BYTES, SECOND_SAMPLE_BYTES = 1024, 6144
MIN_FIRST_SCORE = 0.9
#: Each text needs 1 KB for its classes' scores, which is many times the size of a short one.
MAX_TEXTS_PER_PASS = 2048


@cache
def get_model_digest() -> str:
    return compute_file_digest(MODEL_DIR / MODEL_FILE)


def _convert_model() -> dict[str, Any]:
    weights, priors, classes, transitions, rows, features = load_model(MODEL_DIR / MODEL_FILE)
    tables = LanguageTables(
        np.asarray(transitions, np.uint32),
        np.asarray(rows, np.uint16),
        np.asarray(features, np.int32),
        (weights * np.float16(WEIGHT_SCALE)).astype(np.int16),
    )
    return {**tables._asdict(), "priors": priors, "classes": np.array(classes)}


def _load_arrays() -> dict[str, Any]:
    """Decompressing the model takes most of a second, so its arrays are cached. Reading verifies their CRCs."""
    name = compute_digest(get_model_digest(), LanguageTables._fields, WEIGHT_SCALE)
    file = get_cache_directory() / "language" / f"{name}.npz"
    with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), file.open("rb") as stream:
        return dict(np.load(stream))
    arrays, buffer = _convert_model(), io.BytesIO()
    np.savez(buffer, **arrays)
    with suppress(OSError, ShardmillError):  # The cache directory may be read-only.
        LocalStore(file.parent).without_fsync().write_bytes(file.name, buffer.getvalue())
    return arrays


def _normalize_sample(sample: str) -> str:
    """The model expects what the library does to its input."""
    return unicodedata.normalize("NFC", sample.lower() if sample.isupper() else sample)


class DefaultModel:
    def __init__(self) -> None:
        arrays = _load_arrays()
        self._priors, classes = arrays.pop("priors"), arrays.pop("classes").tolist()
        self._tables = LanguageTables(**arrays)
        self.labels: list[str] = list(dict.fromkeys(classes))
        self._class_labels = np.array(classes, object)
        #: A language with two scripts has two classes. Each pair has its first class, and the other.
        self._aliases = [(classes.index(name), index) for index, name in enumerate(classes) if name in classes[:index]]

    def predict_languages(self, texts: pa.ChunkedArray) -> Predictions:
        languages, scores = self._classify_texts(texts, FIRST_SAMPLE_BYTES)
        is_uncertain = (scores < MIN_FIRST_SCORE) & (pc.binary_length(texts).to_numpy() > FIRST_SAMPLE_BYTES)
        if is_uncertain.any():
            predictions = self._classify_texts(texts.filter(is_uncertain), SECOND_SAMPLE_BYTES)
            languages[is_uncertain], scores[is_uncertain] = predictions
        return Predictions(languages, scores)

    def _classify_texts(self, texts: pa.ChunkedArray, sample_bytes: int) -> Predictions:
        samples = map(_normalize_sample, sample_texts(texts, sample_bytes))
        results = [self._classify_samples(chunk) for chunk in batched(samples, MAX_TEXTS_PER_PASS, strict=False)]
        return Predictions(*map(np.concatenate, zip(*results, strict=True)))

    def _classify_samples(self, samples: Sequence[str]) -> Predictions:
        data, offsets = get_string_buffers(pa.array(samples, pa.string()))
        logits = sum_feature_weights(data, offsets, self._tables)
        has_features = logits[:, 0] < 0
        logits += self._priors
        # The library's calibration. Without it, naive Bayes gives nearly every text a probability of 1.
        logits /= np.sqrt(np.maximum(np.diff(offsets), 1), dtype=np.float32)[:, None]
        probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
        for first, other in self._aliases:
            probabilities[:, first] += probabilities[:, other]
            probabilities[:, other] = 0
        scores = has_features * probabilities.max(axis=1) / probabilities.sum(axis=1)
        return make_predictions(samples, self._class_labels[probabilities.argmax(axis=1)], scores)


load_default_model = cache(DefaultModel)
