"""The heads whose networks start from random weights: `mute`, `coattention` and the BiLSTMs."""

from collections import Counter
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import HeadError, Needs, pack_json
from memefuse.classifiers.blocks import Inputs, Integers, Sequences, only_text, pad, without
from memefuse.classifiers.neural.head import Examples, NetworkHead
from memefuse.classifiers.words import VOCABULARY, common_terms, read_vocabulary, split_words

if TYPE_CHECKING:
    from torch import nn

ATTENTION_HEADS = 4
UNKNOWN = 0  # Known words are numbered from 1.


class MuteHead(NetworkHead):
    """The MUTE paper's fusion network on cached features, with one branch per feature.

    Its settings are the training settings of `NetworkHead`.
    """

    name = "mute"

    batch_size: int = Field(default=64, ge=1)
    learning_rate: float = Field(default=3e-4, gt=0)

    def _prepare(self, inputs: Inputs) -> None:
        self._fit_scaling(inputs)

    def _build(self, classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import EncodeAndFuse, MuteFusion

        widths = list(self._facts["widths"].values())
        return EncodeAndFuse({}, [], widths, MuteFusion(widths, self.dropout, classes))

    def _examples(self, inputs: Inputs) -> Examples:
        x = self._scaling()(inputs)
        return Examples(lambda rows: {"vectors": x[rows]}, np.zeros(len(x), int))


class CoAttentionHead(NetworkHead):
    """Co-attention between exactly two sequence features, which are read a batch at a time.

    Any vector features are concatenated with the attention's output. It also has the training
    settings of `NetworkHead`.

    Attributes:
        width: The attention's hidden size, a multiple of its 4 heads.
    """

    name = "coattention"
    needs = Needs(sequences=True)
    fusions = ("coattention",)

    fusion: str = "coattention"
    width: int = Field(default=128, ge=1, multiple_of=ATTENTION_HEADS)
    batch_size: int = Field(default=64, ge=1)
    learning_rate: float = Field(default=5e-4, gt=0)
    patience: int = Field(default=2, ge=1)

    def _prepare(self, inputs: Inputs) -> None:
        sequences, vectors = _divide(inputs)
        if len(sequences) != 2:
            raise HeadError(
                "co-attention needs two sequences, such as regions.features or image.grid, and "
                f"bert.tokens. Of {', '.join(inputs)}, {len(sequences)} are sequences."
            )
        self._facts["sequences"] = {name: block.width for name, block in sequences.items()}
        self._fit_scaling(vectors)

    def _build(self, classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import CoAttention

        widths, extra = list(self._facts["sequences"].values()), sum(self._facts["widths"].values())
        return CoAttention(widths, extra, self.width, ATTENTION_HEADS, self.dropout, classes)

    def _examples(self, inputs: Inputs) -> Examples:
        sequences, vectors = _divide(inputs)
        wanted, given = self._facts["sequences"], {n: s.width for n, s in sequences.items()}
        if given != wanted or vectors.keys() != self._facts["widths"].keys():
            wanted, got = wanted | self._facts["widths"], ", ".join(inputs)
            raise HeadError(f"the head was trained on widths {wanted}, and got {got}.")
        a, b = (sequences[name] for name in wanted)
        x = self._scaled(vectors, len(a))

        def batch(rows: Integers) -> dict[str, Any]:
            names = ("a", "a_mask", "b", "b_mask", "vectors")
            return dict(zip(names, (*a.read(rows), *b.read(rows), x[rows]), strict=True))

        return Examples(batch, a.lengths() + b.lengths())


def _divide(inputs: Inputs) -> tuple[dict[str, Sequences], Inputs]:
    sequences = {name: block for name, block in inputs.items() if isinstance(block, Sequences)}
    return sequences, without(inputs, *sequences)


class BiLstmCnnHead(NetworkHead):
    """A BiLSTM over the raw text, followed by a convolution and max pooling.

    It learns its word embeddings. It also has the training settings of `NetworkHead`.

    Attributes:
        max_words: The number of words to which a text is truncated.
        min_count: Rarer words map to the unknown token, as do all that are in under five groups.
        word_width: The size of a word embedding.
        hidden: The LSTM's hidden size in each direction.
    """

    name = "bilstm-cnn"
    version = 2
    needs = Needs(text=True, features=False)
    attends: ClassVar[bool] = False

    max_words: int = Field(default=50, ge=1)
    min_count: int = Field(default=2, ge=1)
    word_width: int = Field(default=64, ge=1)
    hidden: int = Field(default=64, ge=1)
    batch_size: int = Field(default=32, ge=1)

    def _prepare(self, inputs: Inputs) -> None:
        texts = only_text(inputs, self.name)
        counts = Counter(word for words in map(self._words, texts) for word in words)
        common = common_terms(texts, self._groups, self._words)
        self._arrays[VOCABULARY] = pack_json([w for w in common if counts[w] >= self.min_count])

    def _build(self, classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import Attention, BiLstm, Convolution

        words = len(read_vocabulary(self._arrays)) + 1
        summary = Attention(2 * self.hidden) if self.attends else Convolution(2 * self.hidden)
        return BiLstm(words, self.word_width, self.hidden, summary, self.dropout, classes)

    def _examples(self, inputs: Inputs) -> Examples:
        numbers = {word: n for n, word in enumerate(read_vocabulary(self._arrays), 1)}
        texts = map(self._words, only_text(inputs, self.name))
        ids = [[numbers.get(word, UNKNOWN) for word in words] or [UNKNOWN] for words in texts]

        def batch(rows: Integers) -> dict[str, Any]:
            padded, mask = pad([ids[row] for row in rows], np.int64(UNKNOWN))
            return {"ids": padded, "mask": mask}

        return Examples(batch, np.array([len(each) for each in ids]))

    def _words(self, text: str) -> list[str]:
        return split_words(text)[: self.max_words]


class BiLstmAttentionHead(BiLstmCnnHead):
    """A BiLSTM over the raw text, pooled by additive attention.

    It has the settings of `BiLstmCnnHead`.
    """

    name = "bilstm-attention"
    attends = True
