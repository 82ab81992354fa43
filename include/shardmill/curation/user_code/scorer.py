"""The user's scoring functions."""

import threading
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.common.errors import DataError, UsageError
from shardmill.config.user_code import ScorerSettings
from shardmill.curation.processor import DocumentProcessor, ProcessorOutput
from shardmill.curation.user_code.function import UserFunction
from shardmill.curation.user_code.loader import get_worker_count


class Scorer(DocumentProcessor[ScorerSettings]):
    def __init__(self, settings: ScorerSettings, fingerprint: str, name: str, directory: Path) -> None:
        super().__init__(settings, fingerprint)
        self.name, self.directory, self.worker_count = name, directory, get_worker_count(settings)
        self._lock = threading.Lock()
        self._function: UserFunction | None = None

    def load_function(self) -> UserFunction:
        """Raise if the scorer does not load, or if its files on this machine do not match `fingerprint`."""
        with self._lock:
            if self._function is None:
                try:
                    self._function = UserFunction(self.name, self.settings, self.directory, self.fingerprint)
                except UsageError as error:
                    raise UsageError(f"scorers.{self.name}: {error}") from None
            return self._function

    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        scores = np.array(self.load_function().map_texts(batch["text"]), np.float64)
        if (is_nan := np.isnan(scores)).any():
            text = batch["text"][is_nan.argmax()].as_py()
            raise DataError(f"the scorer {self.name} returned NaN or None for the text {text[:60]!r}.")
        return ProcessorOutput({"score": scores})
