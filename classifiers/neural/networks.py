"""The networks of the MUTE paper, of Das et al. and of co-attention. Padding changes no result."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

FILTERS, KERNEL = 32, 2
SIDE_UNITS, JOINT_UNITS = 100, 32
DAS_UNITS = 768
BILINEAR_RANK = 256


class Output(nn.Linear):
    """Logits (rows, classes). Two classes share one unit, so that their softmax is a sigmoid."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, 1 if classes == 2 else classes)

    def forward(self, input: Tensor) -> Tensor:
        return functional.pad(super().forward(input), (int(self.out_features == 1), 0))


class Convolution(nn.Module):
    """A 1-D convolution with max pooling over words: (rows, words, width) to (rows, filters)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = FILTERS
        self.filters = nn.Conv1d(width, FILTERS, KERNEL)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        # A text's last word is paired with zeros, whether or not its batch pads it.
        responses = self.filters(functional.pad(states.mT, (0, KERNEL - 1))).relu()
        largest: Tensor = (responses * mask.unsqueeze(1)).amax(2)
        return largest


class Attention(nn.Module):
    """Bahdanau's additive attention: from states (rows, words, width) to their weighted sum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.score = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, False))

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        scores: Tensor = self.score(states).masked_fill(~mask.unsqueeze(2), -torch.inf)
        return (scores.softmax(1) * states).sum(1)


class BiLstm(nn.Module):
    def __init__(
        self,
        words: int,
        width: int,
        hidden: int,
        summary: Convolution | Attention,
        dropout: float,
        classes: int,
    ) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width)
        # Keras's small initialisation. A rare word's embedding never moves far from torch's large
        # one.
        nn.init.uniform_(self.embed.weight, -0.05, 0.05)
        self.lstm = nn.LSTM(width, hidden, batch_first=True, bidirectional=True)
        self.summary = summary
        self.drop = nn.Dropout(dropout)
        self.output = Output(summary.width, classes)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        words, lengths = self.drop(self.embed(ids)), mask.sum(1).cpu()
        packed = pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        logits: Tensor = self.output(self.drop(self.summary(states, mask)))
        return logits


class MuteFusion(nn.Module):
    """MUTE's fusion: 100 units per input, concatenated, then 32. A single input skips the 100."""

    def __init__(self, widths: Sequence[int], dropout: float, classes: int) -> None:
        super().__init__()
        alone = len(widths) == 1
        self.sides = nn.ModuleList(
            nn.Identity() if alone else nn.Sequential(nn.Linear(width, SIDE_UNITS), nn.ReLU())
            for width in widths
        )
        joined = widths[0] if alone else SIDE_UNITS * len(widths)
        self.joint = perceptron(joined, JOINT_UNITS, dropout, classes)

    def forward(self, sides: Sequence[Tensor]) -> Tensor:
        units = [layer(side) for layer, side in zip(self.sides, sides, strict=True)]
        logits: Tensor = self.joint(torch.cat(units, 1))
        return logits


class DasFusion(nn.Module):
    """Das et al.'s fusion: the inputs concatenated, then 768 units.

    With `bilinear`, a bilinear map of the first input and the others is concatenated too.
    """

    def __init__(self, widths: Sequence[int], dropout: float, classes: int, bilinear: bool) -> None:
        super().__init__()
        # Low rank, since the full tensor would hold 768 ** 3 weights.
        factored = (widths[0], sum(widths[1:])) if bilinear else ()
        self.factors = nn.ModuleList(nn.Linear(width, BILINEAR_RANK, False) for width in factored)
        self.expand = nn.Linear(BILINEAR_RANK, DAS_UNITS) if bilinear else None
        self.joint = perceptron(sum(widths) + bilinear * DAS_UNITS, DAS_UNITS, dropout, classes)

    def forward(self, sides: Sequence[Tensor]) -> Tensor:
        first, *rest = sides
        if self.expand is not None:
            product = self.factors[0](first) * self.factors[1](torch.cat(rest, 1))
            rest.append(self.expand(product))
        logits: Tensor = self.joint(torch.cat([first, *rest], 1))
        return logits


class EncodeAndFuse(nn.Module):
    """Encodes each text, and fuses their first-token states with the cached vectors, in that order.

    `readers` names the encoder's role for each text. Text N is passed as `N:ARGUMENT` for each
    argument of its encoder, and the vectors are passed concatenated as `vectors`.
    """

    def __init__(
        self,
        encoders: Mapping[str, nn.Module],
        readers: Sequence[str],
        widths: Sequence[int],
        fusion: nn.Module,
    ) -> None:
        super().__init__()
        self.encoders, self.fusion = nn.ModuleDict(encoders), fusion
        self.readers, self.widths = readers, list(widths)

    def forward(self, **batch: Tensor) -> Tensor:
        sides = []
        for index, role in enumerate(self.readers):
            own = f"{index}:"
            arguments = {n.removeprefix(own): t for n, t in batch.items() if n.startswith(own)}
            sides.append(first_token(self.encoders[role], **arguments))
        sides += batch["vectors"].split(self.widths, 1) if self.widths else []
        logits: Tensor = self.fusion(sides)
        return logits


class _Side(nn.Module):
    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, width))
        # A learned null token, since a picture may have no regions at all.
        self.empty = nn.Parameter(torch.zeros(1, 1, width))
        self.attend = nn.MultiheadAttention(width, heads, batch_first=True)
        self.norm = nn.LayerNorm(width)

    def embed(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        states = torch.cat([self.empty.expand(len(values), -1, -1), self.project(values)], 1)
        return states, functional.pad(mask, (1, 0), value=True)

    def forward(self, own: Tensor, mask: Tensor, other: Tensor, other_mask: Tensor) -> Tensor:
        """Attend to the other sequence, then mean-pool this one."""
        seen, _ = self.attend(own, other, other, ~other_mask, need_weights=False)
        states: Tensor = self.norm(own + seen) * mask.unsqueeze(2)
        return states.sum(1) / mask.sum(1, keepdim=True)


class CoAttention(nn.Module):
    """Cross-attention both ways between two sequences, followed by an MLP.

    `a` and `b` are (rows, length, width), with masks; `vectors` is (rows, `extra`).
    """

    def __init__(
        self,
        inputs: Sequence[int],
        extra: int,
        width: int,
        heads: int,
        dropout: float,
        classes: int,
    ) -> None:
        super().__init__()
        self.a, self.b = (_Side(each, width, heads) for each in inputs)
        self.joint = perceptron(2 * width + extra, width, dropout, classes)

    def forward(
        self, a: Tensor, a_mask: Tensor, b: Tensor, b_mask: Tensor, vectors: Tensor
    ) -> Tensor:
        first, second = self.a.embed(a, a_mask), self.b.embed(b, b_mask)
        sides = [self.a(*first, *second), self.b(*second, *first), vectors]
        logits: Tensor = self.joint(torch.cat(sides, 1))
        return logits


def first_token(model: Any, **inputs: Tensor) -> Tensor:
    """The first token's state in the last layer, of shape (rows, width)."""
    if "visual_embeds" not in inputs or model.config.bypass_transformer:
        states: Tensor = model(**inputs).last_hidden_state
        return states[:, 0]
    # Text and regions are padded separately. Their order is irrelevant once they are embedded, so
    # move each row's real positions to the front, and drop the padding that no row needs.
    mask = torch.cat([inputs.pop("attention_mask"), inputs.pop("visual_attention_mask")], 1)
    order = mask.argsort(dim=1, descending=True, stable=True)[:, : int(mask.sum(1).max())]
    states = model.embeddings(**inputs).take_along_dim(order.unsqueeze(2), 1)
    bias = (1.0 - mask.gather(1, order)) * torch.finfo(states.dtype).min
    last: Tensor = model.encoder(states, attention_mask=bias[:, None, None])[0]
    return last[:, 0]


def perceptron(width: int, units: int, dropout: float, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Dropout(dropout), nn.Linear(width, units), nn.ReLU(), Output(units, classes)
    )
