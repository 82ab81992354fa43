"""`language`: keeps the documents that a model assigns to given languages."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.common.hashing import compute_file_digest
from shardmill.config.steps.language import LanguageSettings
from shardmill.curation.histograms import Thresholds, create_histogram
from shardmill.curation.language.codes import check_language_codes
from shardmill.curation.language.default_model import get_model_digest, load_default_model
from shardmill.curation.language.fasttext_file import read_model_labels
from shardmill.curation.language.fasttext_model import FastTextModel, fetch_model
from shardmill.curation.language.prediction import LanguageModel
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.step import Step
from shardmill.curation.step_files import StepEnvironment, StepInputs


class LanguageFilter(Step[LanguageSettings]):
    unhashed_keys = frozenset({"model"})

    @classmethod
    def resolve_inputs(cls, name: str, settings: LanguageSettings, environment: StepEnvironment) -> StepInputs:
        if not settings.model:
            return StepInputs(digest=get_model_digest())
        path, location = fetch_model(settings.model)
        check_language_codes(settings.keep or (), read_model_labels(path))
        return StepInputs(digest=compute_file_digest(path), location=location)

    @property
    def is_slow(self) -> bool:
        return self.settings.model is not None

    def load_resources(self) -> None:
        if self.settings.model:
            self._model: LanguageModel = FastTextModel(self.inputs.location, self.inputs.digest)
        else:
            self._model = load_default_model()
            check_language_codes(self.settings.keep or (), self._model.labels)

    def describe_resources(self) -> dict[str, Any]:
        return {"model": "fasttext" if self.settings.model else "py3langid", "sha256": self.inputs.digest}

    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        keep, min_score = self.settings.keep, self.settings.min_score or 0
        predictions = self._model.predict_languages(batch["text"])
        languages = pa.array(predictions.languages, pa.string())
        reasons = pc.if_else(predictions.scores < min_score, "min_score", None)
        if keep:
            reasons = pc.if_else(pc.is_in(languages, pa.array(keep)), reasons, "keep")
        histograms = {"score": create_histogram(predictions.scores, Thresholds(self.settings.min_score, None))}
        return ProcessorOutput({"language": languages, "score": predictions.scores}, reasons, histograms=histograms)
