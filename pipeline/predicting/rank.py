"""`rank`: zero-shot scores that order memes for review, with no labels and no trained run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from memefuse.pipeline.data.sources import Input
from memefuse.pipeline.options import Options
from memefuse.pipeline.predicting.predict import predict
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
    report: str | Path | None = None,
    shuffle: bool = False,
    decisions: str | Path | Sequence[str | Path] = (),
    text: str | None = None,
    split: Sequence[str] | None = None,
    pictures: bool = False,
    jsonl: bool = False,
    shard: tuple[int, int] | None = None,
    images: str | Path | None = None,
    id_column: str | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    split_column: str | None = None,
    options: Options | None = None,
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
        report: As for `predict`.
        shuffle: As for `predict`.
        decisions: As for `predict`.
        text: The meme's text, if the input is one image. By default it is read by OCR.
        split: The splits to rank, of inputs that are datasets. By default, all.
        pictures: Rank every picture in a folder, and ignore its manifests and text files.
        jsonl: Write JSON lines instead of CSV, unless `out` ends in `.csv`.
        shard: A pair (I, N), to score only every Nth meme, starting from the index I. I may count
            from 0 or from 1, since N is the same as 0.
        images: As for `read_dataset`.
        id_column: As for `read_dataset`.
        image_column: As for `read_dataset`.
        text_column: As for `read_dataset`.
        split_column: As for `read_dataset`.
        options: The cache, the recipe, the OCR engine, the device and the workers.

    Returns:
        A result for each meme, in the order of the input. No score depends on the other memes.

    Raises:
        InputError: If an input or the policy cannot be read, no input has a picture, or `out` or
            `report` would replace a file that is not an earlier output.
    """
    ranked: list[Ranked] = []
    predict(
        Ranker(policy, options or Options(), write_cache=True),
        inputs,
        out=os.devnull if out is None else out,
        report=report,
        shuffle=shuffle,
        decisions=decisions,
        text=text,
        split=split,
        pictures=pictures,
        jsonl=jsonl,
        shard=shard,
        images=images,
        id_column=id_column,
        image_column=image_column,
        text_column=text_column,
        split_column=split_column,
        each=lambda own: ranked.append(Ranked(own.id, own.proba, own.text, own.error)),
    )
    return ranked
