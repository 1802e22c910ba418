"""Beam search over a batch of pictures, for any decoder."""

import torch
from torch import Tensor

from memefuse.features.captions.decoders import Decoder, Memory
from memefuse.features.captions.vocabulary import END, START, UNKNOWN
from memefuse.features.device import require_finite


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
