"""The MUTE paper's two BiLSTM heads, which learn word embeddings from scratch on the raw text."""

from collections import Counter
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import pack_json
from memefuse.classifiers.blocks import Inputs, only_text
from memefuse.classifiers.neural.head import NetworkHead
from memefuse.classifiers.vocabulary import VOCABULARY, common_terms, read_vocabulary
from memefuse.classifiers.words import split_words

if TYPE_CHECKING:
    from torch import nn

    from memefuse.classifiers.neural.loop import Examples

UNKNOWN = 0  # Known words are numbered from 1.


class _BiLstmHead(NetworkHead):
    """What the two BiLSTM heads share. Their docstrings describe these settings."""

    version = 2
    reads_text = True
    reads_features = False
    attends: ClassVar[bool]

    max_words: int = Field(default=50, ge=1)
    min_count: int = Field(default=2, ge=1)
    word_width: int = Field(default=64, ge=1)
    hidden: int = Field(default=64, ge=1)
    batch_size: int = Field(default=32, ge=1)

    def _study(self, inputs: Inputs) -> None:
        texts = only_text(inputs, self.name)
        counts = Counter(word for words in map(self._words, texts) for word in words)
        common = common_terms(texts, self._groups, self._words)
        self._arrays[VOCABULARY] = pack_json([w for w in common if counts[w] >= self.min_count])

    def _build(self, classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import Attention, BiLstm, Convolution

        words = len(read_vocabulary(self._arrays)) + 1
        summary = Attention(2 * self.hidden) if self.attends else Convolution(2 * self.hidden)
        return BiLstm(words, self.word_width, self.hidden, summary, self.dropout, classes)

    def _examples(self, inputs: Inputs) -> "Examples":
        from memefuse.classifiers.neural.loop import Examples, pad_ids

        numbers = {word: n for n, word in enumerate(read_vocabulary(self._arrays), 1)}
        texts = map(self._words, only_text(inputs, self.name))
        ids = [[numbers.get(word, UNKNOWN) for word in words] or [UNKNOWN] for words in texts]
        return Examples(
            batch=lambda rows: pad_ids([ids[row] for row in rows], UNKNOWN),
            lengths=np.array([len(each) for each in ids]),
        )

    def _words(self, text: str) -> list[str]:
        return split_words(text)[: self.max_words]


class BiLstmCnnHead(_BiLstmHead):
    """A BiLSTM over the raw text, followed by a convolution and max pooling.

    It also has the training settings of `NetworkHead`.

    Attributes:
        max_words: The number of words to which a text is truncated.
        min_count: Rarer words map to the unknown token, as do all that are in under five groups.
        word_width: The size of a word embedding.
        hidden: The LSTM's hidden size in each direction.
    """

    name = "bilstm-cnn"
    attends = False


class BiLstmAttentionHead(_BiLstmHead):
    """A BiLSTM over the raw text, pooled by additive attention.

    It also has the training settings of `NetworkHead`.

    Attributes:
        max_words: The number of words to which a text is truncated.
        min_count: Rarer words map to the unknown token, as do all that are in under five groups.
        word_width: The size of a word embedding.
        hidden: The LSTM's hidden size in each direction.
    """

    name = "bilstm-attention"
    attends = True
