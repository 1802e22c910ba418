"""Which of a meme's words raise its score, found by leaving out each in turn."""

import logging
from collections.abc import Callable
from typing import Any

from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.words import distinct_words, without_word
from memefuse.features import ModelError
from memefuse.pipeline.stages.cached import CachedFeatures
from memefuse.pipeline.stages.models import Models
from memefuse.pipeline.stages.rewording import Reworded, reworded_features

log = logging.getLogger(__name__)

MOST_TRIED = 64  # About what the text models read. Each costs a pass through all of them.
MOST_GIVEN = 5
LEAST_SHARE = 0.2  # Of the largest effect.
ROUNDING = 1e-4  # A smaller share of the score is the rounding of another batch.

Words = list[dict[str, Any]]
# From the features and the texts of some memes to their scores.
Scorer = Callable[[Reworded, list[str]], Floats]


class WordWeigher:
    """Finds the words that raise a score. Without the text models' weights, it finds none."""

    def __init__(self, models: Models) -> None:
        self._models, self._has_weights = models, True

    def __call__(self, cached: CachedFeatures, row: int, text: str, score: Scorer) -> Words | None:
        """Each `word`, with the `effect` by which the score falls without it, largest first."""
        if not (words := distinct_words(text)[:MOST_TRIED]):
            return []
        if not self._has_weights:
            return None
        texts = [" ".join(text.split()), *(without_word(text, word) for word in words)]
        try:
            features = reworded_features(cached, self._models, row, texts)
        except ModelError as error:
            log.warning("no words are marked, since that takes the text models: %s", error)
            self._has_weights = False
            return None
        whole, *others = score(features, texts).tolist()
        effects = {word: whole - own for word, own in zip(words, others, strict=True)}
        least = max(LEAST_SHARE * max(effects.values()), ROUNDING * abs(whole))
        strongest = sorted(effects.items(), key=lambda pair: -pair[1])[:MOST_GIVEN]
        return [{"word": word, "effect": effect} for word, effect in strongest if effect > least]
