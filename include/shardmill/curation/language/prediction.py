"""The interface of the language models."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

#: ISO 639's code for an undetermined language. Its score is 0.
UNDETERMINED = "und"
_LETTER = re.compile(r"[^\W\d_]")


class Predictions(NamedTuple):
    #: By text: the most probable language, and its probability.
    languages: NDArray[np.object_]
    scores: NDArray[np.float64]


class LanguageModel(Protocol):
    def predict_languages(self, texts: pa.ChunkedArray) -> Predictions: ...


def make_predictions(
    samples: Sequence[str], languages: NDArray[np.object_], scores: NDArray[np.floating]
) -> Predictions:
    """A model also gives a language for a sample with no letter, from its punctuation or from the priors."""
    is_determined = (scores > 0) & np.array([_LETTER.search(sample) is not None for sample in samples], bool)
    probabilities = np.where(is_determined, np.minimum(scores, 1), 0).astype(np.float64)  # fastText's may exceed 1.
    return Predictions(np.where(is_determined, languages, UNDETERMINED), probabilities)
