"""RGCL's contrastive loss, on neighbours that are retrieved from the training memes."""

import torch
from torch import Tensor
from torch.nn import functional

from memefuse.classifiers.memory.neighbours import row_chunks


def retrieve(states: Tensor, y: Tensor, groups: Tensor) -> Tensor:
    """The indices of each meme's nearest positive and nearest negative, as (2, seeds, memes).

    Positives in its own group are skipped, since a duplicate teaches nothing. `states` is (seeds,
    memes, width).
    """
    unit, found = functional.normalize(states, dim=-1), []
    for rows in map(torch.from_numpy, row_chunks(len(y), len(states) * len(y))):
        cosines = unit[:, rows] @ unit.mT
        same = y[rows, None] == y
        allowed = (same & (groups[rows, None] != groups), ~same)
        # Cosines span 2, so what is not allowed is taken only when there is nothing else.
        penalties = (3.0 * ~allowed[0] + 3.0 * ~same, 3.0 * ~allowed[1])
        found.append(torch.stack([(cosines - penalty).argmax(2) for penalty in penalties]))
    return torch.cat(found, 2)


def triplet_losses(own: Tensor, same: Tensor, other: Tensor, margin: float) -> Tensor:
    """Each seed's mean loss, of shape (seeds,), from states (seeds, rows, width)."""
    near, far = (functional.cosine_similarity(own, each, dim=-1) for each in (same, other))
    return (far - near + margin).relu().mean(1)
