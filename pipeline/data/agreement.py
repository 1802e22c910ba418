"""Inter-annotator agreement: vote counts and Krippendorff's alpha."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from memefuse.pipeline.data.dataset import Meme


def count_votes(memes: Sequence[Meme]) -> dict[str, Any] | None:
    """Agreement statistics of the memes with two or more votes. None if there are none."""
    voted = [meme for meme in memes if len(meme.votes) > 1]
    if not voted:
        return None
    return {
        "memes": len(voted),
        "votes": sum(len(meme.votes) for meme in voted),
        "unanimous": sum(len(set(meme.votes)) == 1 for meme in voted),
        "ties": sum(meme.label is None for meme in voted),
        "krippendorff_alpha": krippendorff_alpha([meme.votes for meme in voted]),
    }


def krippendorff_alpha(units: Sequence[Sequence[int]]) -> float | None:
    """Alpha for nominal classes and any number of votes per unit. None if all votes are equal."""
    observed = sum(_unlike_pairs(votes) / (len(votes) - 1) for votes in units)
    pooled = [vote for votes in units for vote in votes]
    expected = _unlike_pairs(pooled) / (len(pooled) - 1)
    return 1 - observed / expected if expected else None


def _unlike_pairs(votes: Sequence[int]) -> int:
    return len(votes) ** 2 - sum(count**2 for count in Counter(votes).values())
