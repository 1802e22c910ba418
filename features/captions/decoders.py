"""The two LSTM caption decoders, which share all but their recurrent step, and beam search.

Shapes: B pictures, each with N parts (cells or regions) and K hypotheses (1 in training, or the
beam width).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from memefuse.features.captions.checkpoint import END, START, UNKNOWN, Design
from memefuse.features.captions.views import View
from memefuse.features.device import require_finite

FEATURE_DROPOUT = 0.2
WORD_DROPOUT = 0.2
OUTPUT_DROPOUT = 0.4

State = tuple[Tensor, ...]  # Each (B, K, hidden).


class Memory(NamedTuple):
    """The encoded pictures that a decoder attends to."""

    summary: Tensor  # (B, 1, width)
    values: Tensor  # (B, N, width)
    keys: Tensor  # (B, 1, N, attention)
    mask: Tensor  # (B, N), true for the parts that are not padding


def stack_views(views: Sequence[View]) -> dict[str, Tensor]:
    """Pad and stack pictures' features, as the arguments of `Decoder.remember`."""
    counts = np.array([len(view.parts) for view in views])
    parts = np.zeros((len(views), counts.max(), views[0].parts.shape[1]), np.float16)
    for row, view in enumerate(views):
        parts[row, : len(view.parts)] = view.parts
    return {
        "summary": torch.from_numpy(np.array([view.summary for view in views], np.float32)),
        "parts": torch.from_numpy(parts),
        "mask": torch.from_numpy(np.arange(counts.max()) < counts[:, None]),
    }


class Projection(nn.Module):
    """Standardises features with the training set's statistics, and projects them."""

    mean: Tensor
    scale: Tensor

    def __init__(self, given: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(given))
        self.register_buffer("scale", torch.ones(given))
        self.project = nn.Linear(given, width)
        self.norm = nn.LayerNorm(width)

    def adapt(self, sample: Tensor) -> None:
        self.mean, self.scale = sample.mean(0), sample.std(0, correction=0).clamp(min=1e-2)

    def forward(self, features: Tensor) -> Tensor:
        standard = features.to(torch.float32, copy=True).sub_(self.mean).div_(self.scale)
        projected = self.norm(self.project(standard))
        return functional.dropout(projected, FEATURE_DROPOUT, self.training)


class Decoder(nn.Module, ABC):
    def __init__(self, design: Design, words: int) -> None:
        super().__init__()
        width, attention = design.width, max(1, design.width // 2)
        self.hidden = design.hidden
        self.read_summary = Projection(design.summary_width, width)
        self.read_parts = Projection(design.part_width, width)
        self.key = nn.Linear(width, attention)
        self.query = nn.Linear(design.hidden, attention, bias=False)
        self.score = nn.Parameter(torch.randn(attention) * attention**-0.5)
        # Input and output embeddings are tied, which halves their share of the file.
        self.words = nn.Parameter(torch.randn(words, width) * width**-0.5)
        self.word_bias = nn.Parameter(torch.zeros(words))

    def remember(self, summary: Tensor, parts: Tensor, mask: Tensor) -> Memory:
        """Project a batch's features, and precompute their attention keys."""
        values = self.read_parts(parts)
        return Memory(self.read_summary(summary)[:, None], values, self.key(values)[:, None], mask)

    def embed(self, tokens: Tensor) -> Tensor:
        embedded = functional.embedding(tokens, self.words) * float(self.words.shape[1] ** 0.5)
        return functional.dropout(embedded, WORD_DROPOUT, self.training)

    def attend(self, memory: Memory, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Additive attention: the context (B, K, width) and its weights (B, K, N)."""
        scores = (memory.keys + self.query(hidden)[:, :, None]).tanh_() @ self.score
        weights = scores.masked_fill(~memory.mask[:, None], -torch.inf).softmax(-1)
        return weights @ memory.values, weights

    def logits(self, output: Tensor) -> Tensor:
        output = functional.dropout(output, OUTPUT_DROPOUT, self.training)
        return functional.linear(output, self.words, self.word_bias)

    def forward(self, memory: Memory, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Teacher forcing on `tokens` (B, T). Returns logits (B, T, words) and attention."""
        state, outputs, attention = self.start(memory), [], []
        for word in self.embed(tokens).split(1, dim=1):
            state, output, weights = self.step(memory, state, word)
            outputs.append(output)
            attention.append(weights)
        return self.logits(torch.cat(outputs, 1)), torch.cat(attention, 1)

    def penalty(self, attention: Tensor, mask: Tensor) -> Tensor:
        """The regularisation term for attention weights of shape (B, T, N)."""
        return attention.new_zeros(())

    @abstractmethod
    def start(self, memory: Memory) -> State:
        """The state before the first word, with K = 1."""

    @abstractmethod
    def step(self, memory: Memory, state: State, word: Tensor) -> tuple[State, Tensor, Tensor]:
        """Decode one step from an embedded word: the new state, the output, and the attention."""


class SoftAttentionDecoder(Decoder):
    """Xu et al. 2015, "Show, Attend and Tell", in its deterministic form."""

    def __init__(self, design: Design, words: int) -> None:
        super().__init__(design, words)
        self.first_state = nn.Linear(design.width, 2 * design.hidden)
        self.gate = nn.Linear(design.hidden, 1)
        self.lstm = nn.LSTMCell(2 * design.width, design.hidden)
        self.output = nn.Linear(design.hidden + 2 * design.width, design.width)

    def start(self, memory: Memory) -> State:
        return tuple(self.first_state(memory.summary).tanh().chunk(2, -1))

    def step(self, memory: Memory, state: State, word: Tensor) -> tuple[State, Tensor, Tensor]:
        context, weights = self.attend(memory, state[0])
        context = context * self.gate(state[0]).sigmoid()
        state = _advance(self.lstm, [word, context], state)
        return state, self.output(torch.cat([state[0], context, word], -1)), weights

    def penalty(self, attention: Tensor, mask: Tensor) -> Tensor:
        """Doubly stochastic attention: over a caption, each cell's weights should add up to 1."""
        return (1 - attention.sum(1))[mask].square().mean()


class TopDownDecoder(Decoder):
    """Anderson et al. 2018, "Bottom-Up and Top-Down Attention"."""

    def __init__(self, design: Design, words: int) -> None:
        super().__init__(design, words)
        self.attention_lstm = nn.LSTMCell(design.hidden + 2 * design.width, design.hidden)
        self.language_lstm = nn.LSTMCell(design.width + design.hidden, design.hidden)
        self.output = nn.Linear(design.hidden, design.width)

    def start(self, memory: Memory) -> State:
        return (memory.summary.new_zeros(len(memory.summary), 1, self.hidden),) * 4

    def step(self, memory: Memory, state: State, word: Tensor) -> tuple[State, Tensor, Tensor]:
        attention_state, language_state = state[:2], state[2:]
        summary = memory.summary.expand_as(word)
        attention_state = _advance(
            self.attention_lstm, [language_state[0], summary, word], attention_state
        )
        context, weights = self.attend(memory, attention_state[0])
        language_state = _advance(self.language_lstm, [context, attention_state[0]], language_state)
        return (*attention_state, *language_state), self.output(language_state[0]), weights


DECODERS: dict[str, type[Decoder]] = {
    "show-attend-tell": SoftAttentionDecoder,
    "bottom-up-top-down": TopDownDecoder,
}


def _advance(lstm: nn.LSTMCell, inputs: list[Tensor], state: State) -> State:
    joined = torch.cat(inputs, -1)
    flat = lstm(joined.flatten(0, 1), tuple(part.flatten(0, 1) for part in state))
    return tuple(part.unflatten(0, joined.shape[:2]) for part in flat)


def beam_search(
    decoder: Decoder, memory: Memory, beams: int, max_words: int, length_penalty: float
) -> Tensor:
    """Each picture's best caption, as token ids (pictures, length) padded with END.

    A finished caption stays in the beam at a fixed score, so a picture's result does not depend on
    the other pictures in its batch. If no caption finishes, the best one is truncated.
    """
    count, device = len(memory.mask), memory.mask.device
    pictures = torch.arange(count, device=device)[:, None]
    state = decoder.start(memory)
    tokens = torch.full((count, 1, 1), START, device=device)  # (pictures, beams, length)
    scores = torch.zeros(count, 1, device=device)
    for position in range(max_words):
        state, output, _ = decoder.step(memory, state, decoder.embed(tokens[..., -1]))
        # (pictures, beams, words)
        choices = require_finite(decoder.logits(output).float()).log_softmax(-1)
        choices[..., [START, UNKNOWN, *([END] if position == 0 else [])]] = -torch.inf
        ended = tokens[..., -1] == END
        choices.masked_fill_(ended[..., None], -torch.inf)
        choices[..., END].masked_fill_(ended, 0)
        totals = (scores[..., None] + choices).flatten(1)
        scores, best = totals.topk(min(beams, totals.shape[1]))
        parents, words = best // choices.shape[-1], best % choices.shape[-1]
        tokens = torch.cat([tokens[pictures, parents], words[..., None]], -1)
        state = tuple(part[pictures, parents] for part in state)
        if (words == END).all():
            break
    ranks = scores / (tokens != END).sum(-1) ** length_penalty
    ended = (tokens[..., -1] == END) & scores.isfinite()
    ranks = ranks.masked_fill(~ended & ended.any(1, keepdim=True), -torch.inf)
    return tokens[pictures[:, 0], ranks.argmax(1), 1:]
