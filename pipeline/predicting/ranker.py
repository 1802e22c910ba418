"""`Ranker`: the `Model` of `rank`, whose fixed head passes on the score of the stage `rank`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from memefuse.classifiers import Inputs, Vectors
from memefuse.classifiers.blocks import Floats
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.decisions import HATEFUL, policy_question
from memefuse.pipeline.errors import as_input_errors
from memefuse.pipeline.options import Options
from memefuse.pipeline.paths import expand
from memefuse.pipeline.predicting.model import Fields, Model, open_cache
from memefuse.pipeline.stages.plan import make_plan, recipe_for
from memefuse.pipeline.stages.policy import RANK, read_policy, with_policy

log = logging.getLogger(__name__)

DECIMALS = 4


class Ranker(Model):
    """Its `proba` orders memes and is no probability, so it gives no label."""

    @as_input_errors()
    def __init__(self, policy: str | Path | None, options: Options, write_cache: bool) -> None:
        # Whether an earlier release's OCR texts are reused is decided for many memes at once, and
        # a score must not depend on the other memes.
        recipe = with_policy(recipe_for(options), read_policy(policy))
        recipe, root = replace(recipe, keeps_earlier_ocr=False), open_cache(options, write_cache)
        plan = make_plan(None, recipe, [str(RANK)], root, options.precision)
        question = policy_question(recipe.stages[RANK.stage].extractor.model_dump()) or HATEFUL
        super().__init__(plan, question, options, write_cache)
        self._policy = policy
        if not plan.ocr:
            log.info("With no OCR, memes that have no text are ranked by their pictures alone.")

    def files(self) -> list[Path]:
        return [expand(self._policy)] if self._policy else []

    def _as_read(self, meme: Meme) -> Meme:
        return meme if self._plan.ocr else replace(meme, text=meme.text or "")

    def _answers(self, inputs: Inputs) -> list[Fields]:
        return [{"proba": round(own, DECIMALS)} for own in self._scores_like({}, inputs).tolist()]

    def _scores_like(self, answer: Fields, inputs: Inputs) -> Floats:
        return np.ravel(cast(Vectors, inputs[str(RANK)]).values)
