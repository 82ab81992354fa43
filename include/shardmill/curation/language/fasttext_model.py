"""A fastText model, from a file or from the Hugging Face Hub."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.common.errors import AccessError, ServiceError, SourceChangedError, UsageError, format_names
from shardmill.common.hashing import compute_file_digest
from shardmill.config.steps.language import HUB_MODEL_PATTERN, MODEL_SUFFIXES
from shardmill.curation.kernels.language_samples import sample_texts
from shardmill.curation.language.fasttext_file import LABEL_PREFIX, read_model_labels
from shardmill.curation.language.prediction import UNDETERMINED, Predictions, make_predictions
from shardmill.storage.local import LocalStore

#: fastText needs tens of bytes of memory for each byte of text.
SAMPLE_BYTES = 1 << 16
DEFAULT_HUB_FILE = "model.bin"
HUB_TIMEOUT_SECONDS = 30


def fetch_model(location: str) -> tuple[Path, str]:
    """Return the model's local file, and a location that pins a Hub model's commit and file."""
    if not (match := re.fullmatch(HUB_MODEL_PATTERN, location)):
        return Path(location), location
    from huggingface_hub import errors

    repo, revision = match["repo"], match["revision"] or "main"
    try:
        name, path = _download_model(repo, revision, match["file"])
    except errors.GatedRepoError:
        raise AccessError(f"model: {repo} is gated. Accept its terms, and set HF_TOKEN.") from None
    except errors.RemoteEntryNotFoundError:
        raise UsageError(f"model: {repo} has no file {match['file']} at revision {revision}.") from None
    except errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError:
        raise UsageError(
            f"model: {repo} is not a file, and the Hub has no such model at revision {revision}. Check the name; "
            "a private model needs HF_TOKEN."
        ) from None
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        raise ServiceError(
            f"model: cannot download {repo} from the Hub ({type(error).__name__}). Check the name and the network, "
            "or use a local file."
        ) from None
    return path, f"hf://{repo}@{path.parents[name.count('/')].name}/{name}"


def _download_model(repo: str, revision: str, name: str | None) -> tuple[str, Path]:
    from huggingface_hub import errors, hf_hub_download, model_info
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            return name or DEFAULT_HUB_FILE, Path(hf_hub_download(repo, name or DEFAULT_HUB_FILE, revision=revision))
    except errors.RemoteEntryNotFoundError:
        if name:
            raise
    files = model_info(repo, revision=revision, timeout=HUB_TIMEOUT_SECONDS).siblings or []
    names = [file.rfilename for file in files if file.rfilename.endswith(MODEL_SUFFIXES)]
    if len(names) != 1:
        raise UsageError(
            f"model: {repo} has no {DEFAULT_HUB_FILE}. Write hf://{repo}/FILE; its .bin and .ftz files are: "
            f"{format_names(names)}."
        )
    return _download_model(repo, revision, names[0])


class FastTextModel:
    def __init__(self, location: str, digest: str) -> None:
        """Raise unless the model has the planned `digest`."""
        import fasttext

        path, _ = fetch_model(location)
        store = LocalStore(path.parent)
        file_info = store.stat_file(path.name)
        read_model_labels(path)
        if compute_file_digest(path) != digest:
            raise SourceChangedError(location)
        self._model = fasttext.load_model(str(path))
        if store.stat_file(path.name) != file_info:
            raise SourceChangedError(location)

    def predict_languages(self, texts: pa.ChunkedArray) -> Predictions:
        # fastText stops reading at its end-of-line token.
        samples = [sample.replace("</s>", " ") for sample in sample_texts(texts, SAMPLE_BYTES)]
        languages, scores = np.full(len(texts), UNDETERMINED, object), np.zeros(len(texts))
        for index, sample in enumerate(samples):  # A call holds the GIL, so one for all would stall the other threads.
            labels, probabilities = self._model.predict(sample)
            if labels:
                languages[index], scores[index] = labels[0].removeprefix(LABEL_PREFIX), probabilities[0]
        return make_predictions(samples, languages, scores)
