"""Co-attention between two sequences, such as a picture's regions and a text's tokens."""

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from memefuse.classifiers.blocks import Inputs, Integers, Sequences
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.fusion import Concatenation
from memefuse.classifiers.neural.head import NetworkHead

if TYPE_CHECKING:
    from torch import Tensor, nn

    from memefuse.classifiers.neural.loop import Examples

ATTENTION_HEADS = 4


class CoAttentionHead(NetworkHead):
    """Co-attention between exactly two sequence features, which are read a batch at a time.

    Any vector features are concatenated with the attention's output. It also has the training
    settings of `NetworkHead`.

    Attributes:
        width: The attention's hidden size, a multiple of its 4 heads.
    """

    name = "coattention"
    reads_sequences = True
    fusions = ("coattention",)

    fusion: str = "coattention"
    width: int = Field(default=128, ge=1, multiple_of=ATTENTION_HEADS)
    batch_size: int = Field(default=64, ge=1)
    learning_rate: float = Field(default=5e-4, gt=0)
    patience: int = Field(default=2, ge=1)

    def _study(self, inputs: Inputs) -> None:
        sequences, vectors = _divide(inputs)
        if len(sequences) != 2:
            raise HeadError(
                "co-attention needs two sequences, such as regions.features or image.grid, and "
                f"bert.tokens. Of {', '.join(inputs)}, {len(sequences)} are sequences."
            )
        self._facts |= {"sequences": {n: s.width for n, s in sequences.items()}, "widths": {}}
        if vectors:
            self._keep_scaling(Concatenation.fit(vectors)[0])

    def _build(self, classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.attention import CoAttention

        widths, extra = list(self._facts["sequences"].values()), sum(self._facts["widths"].values())
        return CoAttention(widths, extra, self.width, ATTENTION_HEADS, self.dropout, classes)

    def _examples(self, inputs: Inputs) -> "Examples":
        import torch

        from memefuse.classifiers.neural.loop import Examples

        sequences, vectors = _divide(inputs)
        wanted, given = self._facts["sequences"], {n: s.width for n, s in sequences.items()}
        if given != wanted or vectors.keys() != self._facts["widths"].keys():
            wanted = wanted | self._facts["widths"]
            raise HeadError(
                f"the head was trained on widths {wanted}, and got {', '.join(inputs)}."
            )
        a, b = (sequences[name] for name in wanted)
        x = self._scaling()(vectors) if vectors else np.empty((len(a), 0), np.float32)

        def batch(rows: Integers) -> "dict[str, Tensor]":
            arrays = (*a.read(rows), *b.read(rows), x[rows])
            names = ("a", "a_mask", "b", "b_mask", "vectors")
            return dict(zip(names, map(torch.from_numpy, arrays), strict=True))

        return Examples(batch, a.lengths() + b.lengths())


def _divide(inputs: Inputs) -> tuple[dict[str, Sequences], Inputs]:
    sequences = {name: block for name, block in inputs.items() if isinstance(block, Sequences)}
    return sequences, {name: block for name, block in inputs.items() if name not in sequences}
