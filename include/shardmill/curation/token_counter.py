"""Each document's number of tokens, for a subset with a token budget."""

from collections.abc import Callable

import pyarrow as pa

from shardmill.config.environment import get_tokenizer_thread_count
from shardmill.config.sections import TokenizeSettings
from shardmill.curation.processor import DocumentProcessor, ProcessorOutput
from shardmill.tokenization.encoder import Encoder

#: The processor's name. No scorer's name starts with an underscore.
TOKEN_COUNTER = "_tokens"


class TokenCounter(DocumentProcessor[TokenizeSettings]):
    def __init__(self, settings: TokenizeSettings, fingerprint: str, get_encoder: Callable[[], Encoder]) -> None:
        super().__init__(settings, fingerprint)
        self._get_encoder, self.worker_count = get_encoder, get_tokenizer_thread_count()

    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        return ProcessorOutput({"token_count": self._get_encoder().count_ids(batch["text"])})
