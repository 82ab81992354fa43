"""The corpus files that this Airflow serves."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from shardmill.common.errors import UsageError
from shardmill.config.corpus import Corpus
from shardmill.config.corpus_file import load_corpus
from shardmill.config.corpus_identity import load_corpus_identity
from shardmill.config.environment import list_corpus_files


class ConfiguredCorpus(NamedTuple):
    file: Path
    corpus: Corpus


class RejectedCorpus(NamedTuple):
    #: Only its `name`, `store` and `conn_id` are the file's.
    identity: Corpus
    error: str

    @property
    def name(self) -> str:
        return self.identity.name


class DiscoveryResult(NamedTuple):
    #: Keyed by DAG id.
    valid: dict[str, ConfiguredCorpus]
    #: The error messages of the rejected files.
    errors: list[str]
    #: Keyed by the DAG id that each would have. It omits files without a valid name, and those of a valid file's name.
    rejected: dict[str, RejectedCorpus]


def get_dag_id(corpus_name: str) -> str:
    return f"shardmill_{corpus_name}"


def find_corpora() -> DiscoveryResult:
    corpora_by_name, valid, errors, rejected = defaultdict(list), {}, [], {}
    for file in list_corpus_files():
        try:
            corpus = load_corpus(file)
            corpora_by_name[corpus.name].append(ConfiguredCorpus(file, corpus))
        except UsageError as error:
            errors.append(str(error))
            if identity := load_corpus_identity(file):
                rejected[get_dag_id(identity.name)] = RejectedCorpus(identity, errors[-1])
    for name, candidates in corpora_by_name.items():
        if len(candidates) > 1:
            # All are rejected: an accidental copy must not publish under the original's name.
            files = " and ".join(str(candidate.file) for candidate in candidates)
            errors.append(f"{files}: each has the name {name}. Give each corpus a unique name.")
            rejected[get_dag_id(name)] = RejectedCorpus(candidates[0].corpus, errors[-1])
        else:
            valid[get_dag_id(name)] = candidates[0]
    return DiscoveryResult(valid, errors, {dag_id: item for dag_id, item in rejected.items() if dag_id not in valid})


def list_valid_corpora() -> list[ConfiguredCorpus]:
    """Raises only if every file is invalid, as when `shardmill run` is given an invalid file."""
    valid, errors, _ = find_corpora()
    if errors and not valid:
        raise UsageError("\n".join(errors))
    return list(valid.values())
