"""Benign confounders: pairs of memes that share a picture or a text, and differ in label."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.calibration import MIN_PROBABILITY
from memefuse.classifiers.statistics import FEWEST_GROUPS, LEVEL, Z_95, Estimate, wilson
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.scores import Scores

# What a pair shares: either part, its photo under other words, or its words on another photo.
KINDS = ("confounders", "same_picture", "same_text")
MOST_MEMES = 200  # Of one template or text, since their pairs grow as the square.
TIE = 1e-4  # In log-odds. Equal inputs are rounded differently in different rows of a batch.

Pairs = Integers  # (pairs, 2): positions among the scored memes.


def find_confounders(design: Design) -> dict[str, Pairs]:
    """Each kind's pairs. Copies of one meme are left out, since their labels merely disagree."""
    kin, y = [design.index.kin[row] for row in design.scored], design.truth.y

    def pairs(values: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
        # Within a group: one model scored it, and a placeholder that many memes share makes none.
        families = defaultdict(list)
        for at, (value, group) in enumerate(zip(values, design.truth.groups, strict=True)):
            if value:
                families[value, group].append(at)
        for members in families.values():
            if len(members) > MOST_MEMES:
                members = sorted(random.Random(0).sample(members, MOST_MEMES))
            for a, b in combinations(members, 2):
                if y[a] != y[b] and kin[a].copies and not kin[a].is_copy_of(kin[b]):
                    yield a, b

    same_picture = {*pairs([own.template for own in kin])}
    same_text = {*pairs([bare_text(design.memes[row].text or "") for row in design.scored])}
    found = same_picture | same_text, same_picture - same_text, same_text
    return {
        k: np.array(sorted(own), int).reshape(-1, 2) for k, own in zip(KINDS, found, strict=True)
    }


def share_in_order(datasets: Sequence[tuple[Scores, Pairs]]) -> Estimate | None:
    """The share of all these pairs that a variant orders rightly, unless they are too few.

    A group's pairs are not independent, so the interval is Wilson's for their effective number.
    """
    from scipy.special import stdtrit

    right, counts = np.hstack([_by_group(*each) for each in datasets])
    if (groups := len(counts)) < FEWEST_GROUPS:
        return None
    share, weights = right.sum() / counts.sum(), counts / counts.sum()
    even = 1 / (weights**2).sum()  # Kish's count of groups, which one large template lowers.
    if even < FEWEST_GROUPS:
        return Estimate(float(share))
    # The jackknife's variance, since the usual one is too small where a few groups dominate.
    others = (right.sum() - right) / (counts.sum() - counts)
    variance = (groups - 1) * others.var()
    size = min(counts.sum(), share * (1 - share) / variance) if variance > 1e-12 else even
    low, high = wilson(share, size * (Z_95 / stdtrit(even - 1, (1 + LEVEL) / 2)) ** 2)
    return Estimate(float(share), max(0.0, float(low)), min(1.0, float(high)))


def _by_group(scores: Scores, pairs: Pairs) -> Floats:
    """Shape (2, groups): the pairs that are in the right order, and all. A tie counts as half."""
    truth, [proba], (a, b) = scores.design.truth, scores.calibrated.proba, pairs.T
    logs = np.log(proba.clip(MIN_PROBABILITY))
    odds_of_a, odds_of_b = (logs[own, truth.y[a]] - logs[own, truth.y[b]] for own in (a, b))
    groups = np.unique(truth.groups[a], return_inverse=True)[1]
    right = np.where(abs(odds_of_a - odds_of_b) < TIE, 0.5, odds_of_a > odds_of_b)
    return np.array([np.bincount(groups, right), np.bincount(groups)], float)
