"""`rank`: zero-shot scores that order memes for review, with no labels and no trained run."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from memefuse.classifiers import Inputs, Vectors
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.views import Views
from memefuse.features.hate.bengali import BENGALI_HATE
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.decisions import HATEFUL, policy_question
from memefuse.pipeline.data.sources import Input
from memefuse.pipeline.errors import as_input_errors
from memefuse.pipeline.options import Options
from memefuse.pipeline.paths import expand
from memefuse.pipeline.predicting.model import Fields, Model, open_cache
from memefuse.pipeline.predicting.predict import predict
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.stages.plan import make_plan, recipe_for
from memefuse.pipeline.stages.policy import RANK, read_policy, with_policy

log = logging.getLogger(__name__)

DECIMALS = 4


class Ranker(Model):
    """The `Model` of `rank`, whose fixed head adds the scores of `rank` and `bengali-hate`."""

    is_ranking = True

    @as_input_errors()
    def __init__(self, policy: str | Path | None, options: Options, write_cache: bool) -> None:
        # Whether an earlier release's OCR texts are reused is decided for many memes at once, and
        # a score must not depend on the other memes.
        recipe = with_policy(recipe_for(options), read_policy(policy))
        recipe, root = replace(recipe, keeps_earlier_ocr=False), open_cache(options, write_cache)
        terms = [str(RANK), *({BENGALI_HATE} & recipe.stages.keys())]  # A user's may lack it.
        plan = make_plan(None, recipe, terms, root, options.precision)
        question = policy_question(recipe.stages[RANK.stage].extractor.model_dump()) or HATEFUL
        super().__init__(plan, question, options, write_cache)
        self._policy = policy
        if not plan.ocr:
            log.info("With no OCR, memes that have no text are ranked by their pictures alone.")

    def _files(self) -> list[Path]:
        return [expand(self._policy)] if self._policy else []

    def _as_read(self, meme: Meme) -> Meme:
        return meme if self._plan.ocr else replace(meme, text=meme.text or "")

    def _answers(self, views: Views, is_unread: Sequence[bool]) -> tuple[list[Fields], Integers]:
        shares = views.shares(scores := self._scores_like({}, views.inputs))
        pooled = views.pool(scores, shares).tolist()
        return [{"proba": round(own, DECIMALS)} for own in pooled], views.highest(shares)

    def _scores_like(self, answer: Fields, inputs: Inputs) -> Floats:
        terms = [cast(Vectors, inputs[str(term)]).values[:, 0] for term in self._plan.features]
        return np.asarray(np.sum(terms, 0))


@dataclass(frozen=True)
class Ranked:
    """One meme's result from `rank`.

    Attributes:
        id: The meme's id.
        score: Higher means more likely to be hateful. It orders memes, and is not a probability.
            None if the meme failed.
        text: The text that was given, or that OCR read.
        error: Why the meme has no score, or None.
        unread: Why some of the meme could not be read, or None. Its score may then be too low.
    """

    id: str
    score: float | None
    text: str | None
    error: str | None = None
    unread: str | None = None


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
        ranked.append(Ranked(own.id, own.proba, own.text, own.error, own.unread))

    model = Ranker(policy, options or Options(), write_cache=True)
    predict(model, inputs, out=os.devnull if out is None else out, each=keep, **keywords)
    return ranked
