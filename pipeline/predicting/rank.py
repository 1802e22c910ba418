"""`rank`: zero-shot scores that order memes for review, with no labels and no trained run."""

import csv
import json
import logging
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TextIO

import numpy as np

from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.data.media.source import file_of
from memefuse.pipeline.data.questions import HATEFUL, policy_question
from memefuse.pipeline.data.sources import Source, gather
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, split_names
from memefuse.pipeline.ownership import REVIEW
from memefuse.pipeline.paths import expand
from memefuse.pipeline.predicting.shortlist import split_inputs
from memefuse.pipeline.predicting.words import Words, WordWeigher
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.report.earlier_decisions import EarlierDecisions
from memefuse.pipeline.runs.output_files import check_target, is_stream, open_target, wants_jsonl
from memefuse.pipeline.runs.predictions import as_cell
from memefuse.pipeline.stages.cached import CachedFeatures
from memefuse.pipeline.stages.extract import fill_cache
from memefuse.pipeline.stages.models import Models
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.policy import RANK, read_policy, with_policy

log = logging.getLogger(__name__)

RANKING_FILE = r'\ufeff?id,score\r?\n|\{"id": "([^"\\]|\\.)*", "score": '  # How such a file starts.
DECIMALS = 4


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


@as_input_errors()
def rank(
    inputs: Source | Sequence[Source],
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
    images: str | Path | None = None,
    id_column: str | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    split_column: str | None = None,
    options: Options | None = None,
) -> list[Ranked]:
    """Score memes zero-shot, to order them for review. It needs no labels and no trained run.

    Nothing is written unless `out` or `report` is given.

    Args:
        inputs: A `Dataset`, or the path of a dataset, a manifest, a folder of pictures or an image
            file, or a list of these.
        policy: A text file of your own rules, as plain sentences, in place of the recipe's. A
            sentence that allows something lowers the scores of such memes.
        out: A `.csv` or `.jsonl` file to write, or "-" for stdout. The CSV has the columns `id` and
            `score`.
        report: An HTML file to write the review page to, on which the memes can be labelled.
        shuffle: Put a random sample on the review page, instead of the highest scores.
        decisions: Files that review pages saved, or their folder. The page shows their decisions,
            and a random sample prefers memes that have no label in them.
        text: The meme's text, if the input is one image. By default, OCR reads it.
        split: The splits to rank, of inputs that are datasets. By default, all.
        pictures: Rank every picture in a folder, and ignore its manifests and text files.
        jsonl: Write JSON lines instead of CSV, unless `out` ends in `.csv`.
        images: The folder or archive that holds a manifest's pictures.
        id_column: The manifest's column of ids. By default, each column is found by its name.
        image_column: The manifest's column of pictures.
        text_column: The manifest's column of texts.
        split_column: The manifest's column of split names.
        options: The cache, the recipe, the OCR engine and the device.

    Returns:
        A result for each meme, in the order of the input. No score depends on the other memes.

    Raises:
        InputError: If an input or the policy cannot be read, no input has a picture, or `out` or
            `report` would replace a file that is not an earlier output.
    """
    options = options or Options()
    sources, saved = split_inputs(inputs, report, shuffle, decisions)
    roles = {"id": id_column, "image": image_column, "text": text_column, "split": split_column}
    memes, manifests = gather(sources, text, split_names(split), images, roles, pictures)
    files = (file_of(meme.image) for meme in memes if meme.image)
    protected = [*manifests, *filter(None, files), *([expand(policy)] if policy else [])]
    target = check_target(None if out == "-" else out, "--out", protected, RANKING_FILE)
    page = check_target(report, "--report", [*protected, *filter(None, [target])], REVIEW)
    jsonl = wants_jsonl(target, jsonl)

    recipe = with_policy(recipe_for(options), read_policy(policy))
    stage = recipe.stages.get(RANK.stage)
    question = policy_question(stage.extractor.model_dump() if stage else {}) or HATEFUL
    earlier = EarlierDecisions([*saved, *manifests] if page else [], question)
    memes, cached = _extract(memes, recipe, options)
    rows = [row for row in range(len(memes)) if row not in cached.failures]
    found = {
        row: round(float(value[0]), DECIMALS)
        for row, value in zip(rows, cached.read(RANK, rows), strict=True)
    }
    ranked = [
        Ranked(meme.id, found.get(row), meme.text, cached.failures.get(row))
        for row, meme in enumerate(memes)
    ]
    if out is not None:
        with open_target(target) if target else nullcontext(sys.stdout) as file:
            _write(file, ranked, jsonl, is_shown=target is None or is_stream(target))
    if page:
        from memefuse.pipeline.predicting.review import write_ranking_page

        scores = [each.score for each in ranked]
        weigher = WordWeigher(Models(options.device))

        def weigh_words(row: int) -> Words | None:
            text = memes[row].text or ""
            return weigher(cached, row, text, lambda features, _: np.ravel(features[RANK]))

        write_ranking_page(
            page,
            memes,
            scores,
            cached.failures,
            cached.texts,
            earlier,
            options,
            shuffle,
            weigh_words,
        )
    return ranked


def _extract(
    memes: list[Meme], recipe: Recipe, options: Options
) -> tuple[list[Meme], CachedFeatures]:
    """The memes with OCR's texts filled in, and their cached scores."""
    if not any(meme.image for meme in memes):
        raise InputError(
            "`rank` reads each meme's picture, and no input has one. "
            "Point to them with --images or --image-column."
        )
    # Whether an earlier release's OCR texts are reused is decided per dataset, and a score must not
    # depend on the other memes.
    recipe = replace(recipe, keeps_earlier_ocr=False)
    dataset = read = Dataset("input", Path("the input"), tuple(memes), BINARY_CLASSES, {})
    if not recipe.ocr and (bare := sum(meme.text is None for meme in memes)):
        log.info("memes with no text, which are ranked by their pictures alone: %d", bare)
        read = dataset.with_memes(replace(meme, text=meme.text or "") for meme in memes)
    cached = fill_cache(read, recipe, [str(RANK)], options)
    return [*cached.with_texts(dataset).memes], cached


def _write(file: TextIO, ranked: Sequence[Ranked], jsonl: bool, is_shown: bool) -> None:
    if jsonl:
        file.writelines(json.dumps(asdict(each)) + "\n" for each in ranked)
        return
    as_shown = printable if is_shown else str
    rows = ([as_cell(as_shown(each.id)), each.score] for each in ranked)
    csv.writer(file, lineterminator="\n").writerows([["id", "score"], *rows])
