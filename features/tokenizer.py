"""A thread-safe wrapper of a transformers tokenizer, which counts the texts that it truncates."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from memefuse.features.base import Extractor
from memefuse.features.weights import from_pretrained, unavailable

if TYPE_CHECKING:
    from torch import Tensor


class Tokenizer:
    """A model's own tokenizer, truncating at `limit` tokens."""

    def __init__(self, extractor: Extractor, limit: int) -> None:
        from transformers import AutoTokenizer

        # Padding on the left would shift positions, and so leak into results.
        self._tokenizer = from_pretrained(AutoTokenizer, extractor, padding_side="right")
        self._extractor, self._limit = extractor, limit
        self.notes: Counter[str] = Counter()
        self._lock = threading.Lock()  # Each call changes the shared padding and truncation state.
        # Given no tokenizer files, transformers builds one that knows no word.
        if len(self._tokenizer) <= len(self._tokenizer.all_special_tokens) + 1:
            raise unavailable(extractor, "it has no tokenizer files")
        if self._tokenizer.pad_token is None:
            raise unavailable(extractor, "its tokenizer has no padding token")

    @property
    def pad_token_id(self) -> int:
        return int(self._tokenizer.pad_token_id)

    def __call__(self, texts: Sequence[str], padding: str) -> "dict[str, Tensor]":
        """The model's inputs, each of shape (batch, length)."""
        with self._lock:
            return dict(
                self._tokenizer(
                    list(texts),
                    padding=padding,
                    truncation=True,
                    max_length=self._limit,
                    return_tensors="pt",
                )
            )

    def length(self, text: str) -> int:
        """The number of tokens, or the limit plus one for a text that is truncated."""
        with self._lock:
            return self._lengths([text])[0]

    def prefix_length(self, prefix: str) -> int:
        """The number of tokens that this prefix puts before a text, including a start token."""
        with self._lock:
            tokens = self._tokenizer(prefix, truncation=True, max_length=self._limit).input_ids
        return len(tokens) - any(last in self._tokenizer.all_special_ids for last in tokens[-1:])

    def count_truncated(self, texts: Sequence[str]) -> None:
        """Add the number of truncated texts to `notes`."""
        with self._lock:
            if cut := sum(length > self._limit for length in self._lengths(texts)):
                self.notes[f"texts cut to {self._limit} tokens"] += cut

    def _lengths(self, texts: Sequence[str]) -> list[int]:
        tokens = self._tokenizer(list(texts), truncation=True, max_length=self._limit + 1)
        return list(map(len, tokens.input_ids))

    def to_json(self) -> str:
        """The whole tokenizer, as the tokenizers library stores it."""
        if not hasattr(self._tokenizer, "backend_tokenizer"):
            raise unavailable(self._extractor, "its tokenizer cannot be stored in a run")
        return str(self._tokenizer.backend_tokenizer.to_str())
