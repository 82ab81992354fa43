"""Runs datatrove and the quality filters on real text that is installed with Python and the dependencies."""

import importlib.metadata
import json
import random
from pydoc_data.topics import topics

from tests.support.project import run_reader_script
from tests.support.steps import get_drop_reasons, get_edited_texts, load_step

MAX_DOCUMENT_LENGTH = 3000
STEP_ENTRIES = ["gopher_repetition", "gopher_quality", "fineweb", "c4", {"c4": {"terminal_punctuation": False}}]
DATATROVE_SCRIPT = """
import json, sys
from datatrove.data import Document
from datatrove.pipeline import filters

def get_kept_text(step, text):
    document = Document(text, "id")
    return document.text if step.filter(document) is True else None

steps = [filters.GopherRepetitionFilter(), filters.GopherQualityFilter(), filters.FineWebQualityFilter()]
steps += [filters.C4QualityFilter(), filters.C4QualityFilter(filter_no_terminal_punct=False)]
texts = json.load(open(sys.argv[1]))
print(json.dumps([[get_kept_text(step, text) for text in texts] for step in steps]))
"""


def collect_documents():
    descriptions = {package.metadata.get("Description", "") for package in importlib.metadata.distributions()}
    documents = []
    for texts in (topics.values(), descriptions):
        excerpts = [
            text[start : start + MAX_DOCUMENT_LENGTH]
            for text in sorted(texts)
            for start in range(0, min(len(text), 10 * MAX_DOCUMENT_LENGTH), MAX_DOCUMENT_LENGTH)
        ]
        documents += random.Random(0).sample(list(filter(str.strip, excerpts)), 150)
    # Web pages have one line per paragraph.
    return documents + ["\n".join(" ".join(part.split()) for part in text.split("\n\n")) for text in documents[::3]]


def test_verdicts_and_edited_texts_agree_with_datatrove(tmp_path):
    texts, path = collect_documents(), tmp_path / "texts.json"
    path.write_text(json.dumps(texts))
    for entry, expected_texts in zip(STEP_ENTRIES, run_reader_script(DATATROVE_SCRIPT, path), strict=True):
        step = load_step(entry)
        results = zip(get_edited_texts(step, texts), get_drop_reasons(step, texts), expected_texts, strict=True)
        match_count = sum((None if reason else text) == expected for text, reason, expected in results)
        assert 10 <= expected_texts.count(None) <= len(texts) - 10, entry
        assert match_count / len(texts) >= 0.99, entry
