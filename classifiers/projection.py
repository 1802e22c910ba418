"""A model's additive projection, or EMAP (Hessel and Lee 2020).

It is the sum of a score for the picture and a score for the words that is nearest to the model's
logits. What it cannot do, the model does by combining the two.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from memefuse.classifiers.blocks import Floats, Inputs, Labels, take
from memefuse.classifiers.calibration import MIN_PROBABILITY, softmax


class Modalities(NamedTuple):
    """The names of the blocks that depend on the picture alone, and on the text alone."""

    picture: Collection[str]
    text: Collection[str]


def project(
    predict: Callable[[Inputs], Floats], inputs: Inputs, partners: Inputs, modalities: Modalities
) -> Floats:
    """The projection's probabilities (seeds, memes, classes), of which `predict` gives the model's.

    Each picture is tried with the texts of the `partners`, and each text with their pictures. The
    paper takes all memes as partners, which costs their number squared. With fewer, the result is
    additive all the same. A block of neither modality keeps each meme's own value.
    """
    count, tried = (len(next(iter(each.values()))) for each in (inputs, partners))
    picture, text = modalities
    has_others = any(not isinstance(inputs[n], Labels) for n in inputs.keys() - {*picture, *text})

    def logits(own: Inputs, *swaps: tuple[Collection[str], int]) -> Floats:
        size = len(next(iter(own.values())))
        given = {n: partners[n].take(np.full(size, row)) for names, row in swaps for n in names}
        proba = predict({**own, **given}).clip(MIN_PROBABILITY)
        return np.asarray(np.log(proba, dtype=np.float64))

    # With both swapped, only the other blocks still tell memes apart.
    rest = take(inputs, np.arange(count if has_others else 1))
    total = sum(
        logits(inputs, (text, row))
        + logits(inputs, (picture, row))
        - logits(rest, (text, row), (picture, (row + 1) % tried))
        for row in range(tried)
    )
    return softmax(np.asarray(total) / tried)
