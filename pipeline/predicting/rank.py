"""`rank`: zero-shot scores that order memes for review, with no labels and no trained run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.sources import Input
from memefuse.pipeline.options import Options
from memefuse.pipeline.predicting.predict import predict
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.predicting.ranker import Ranker


@dataclass(frozen=True)
class Ranked:
    """One meme's result from `rank`.

    Attributes:
        id: The meme's id.
        score: Higher means more likely to be hateful. It orders memes, and is not a probability.
            None if the meme failed.
        text: The text that was given, or that OCR read.
        error: Why the meme has no score, or None.
    """

    id: str
    score: float | None
    text: str | None
    error: str | None = None


def rank(
    inputs: Input | Sequence[Input],
    *,
    policy: str | Path | None = None,
    out: str | Path | None = None,
    options: Options | None = None,
    **keywords: Any,
) -> list[Ranked]:
    """Score memes zero-shot, to order them for review. It needs no labels and no trained run.

    No scores are written unless `out` or `report` is given.

    Args:
        inputs: A `Dataset`, or the path of a dataset, a manifest, a folder of pictures or an image
            file, or a list of these.
        policy: A text file of your own rules, as plain sentences, in place of the recipe's. A
            sentence that allows something lowers the scores of such memes.
        out: A `.csv` or `.jsonl` file to write, or "-" for stdout. The CSV has the columns `id` and
            `score`.
        options: The cache, the recipe, the OCR engine, the device and the workers.
        **keywords: Those of `predict` that choose and read the memes, and `report`, `shuffle`,
            `decisions` and `jsonl`.

    Returns:
        A result for each meme, in the order of the input. No score depends on the other memes.

    Raises:
        InputError: If an input or the policy cannot be read, no input has a picture, or `out` or
            `report` would replace a file that is not an earlier output.
    """
    ranked: list[Ranked] = []

    def keep(own: Prediction) -> None:
        ranked.append(Ranked(own.id, own.proba, own.text, own.error))

    model = Ranker(policy, options or Options(), write_cache=True)
    predict(model, inputs, out=os.devnull if out is None else out, each=keep, **keywords)
    return ranked
