"""A zero-shot harm score, from prompt similarity and models of the words. It needs no labels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Inputs, Signature
from memefuse.features.prompts import ZeroShot

if TYPE_CHECKING:
    from memefuse.features.device import Device

# A rule's text alone is far from every meme's embedding, so it goes into this template.
RULE = "a meme that breaks this rule: {}"
ALLOWANCE = "a meme of this kind: {}"
# The typical standard deviation of the cosine margin. It is a constant, so that no meme's score
# depends on the other memes.
SPREAD = 0.015
HATE_WEIGHT = 0.75
# Memes on an allowance's topic have a margin of about 7, and those on nearby topics about 3.
ALLOWED_FROM, ALLOWED_WITHIN, MOST_ALLOWED = 5.0, 1.5, 4.0


class Ranking(ZeroShot):
    """Gives `score` (1,). Higher is worse, and its standard deviation over memes is about 1.

    It also has the settings of `ZeroShot` and `Prompts`.

    Attributes:
        rules: The rules of a policy, which replace `sentences`.
        temperature: The temperature of the soft maximum over prompts, since one match is enough.
        toxicity: A classifier stage whose classes are all kinds of toxicity.
        toxicity_weight: The weight of that stage's mean logit in the score.
        hate: A `hate-text` stage, whose score is added.
        allowed: What a policy allows. A meme's score falls as far as it resembles one of these.
    """

    vectors: ClassVar[tuple[str, ...]] = ("score",)

    rules: list[str] | None = Field(default=None, min_length=1)
    temperature: float = Field(default=0.03, gt=0)
    toxicity: str = "toxicity"
    toxicity_weight: float = 0.13
    hate: str | None = None
    allowed: list[str] | None = Field(default=None, min_length=1)

    def sources(self) -> dict[str, str]:
        hate = {"hate": f"{self.hate}.score"} if self.hate else {}
        return {**super().sources(), "toxicity": f"{self.toxicity}.logits", **hate}

    def warning_for_sources(self, signatures: Mapping[str, Signature]) -> str | None:
        return super().warning_for_sources(
            {name: signatures[name] for name in (self.image, self.text)}
        )

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        prompts = super().load(device, sequences)

        def prepare(inputs: Inputs) -> tuple[NDArray[Any], float]:
            by_words = self.toxicity_weight * float(np.mean(inputs["toxicity"]))
            by_words += HATE_WEIGHT * float(inputs["hate"][0]) if self.hate else 0
            return prompts.prepare(inputs), by_words

        def run(batch: Sequence[tuple[NDArray[Any], float]]) -> Columns:
            cosines, by_words = zip(*batch, strict=True)
            score = prompts.run(cosines)["score"] + np.array(by_words)
            return {"score": score[:, None].astype(np.float32)}

        return replace(prompts, prepare=prepare, run=run)

    @property
    def _towards(self) -> list[str]:
        return [RULE.format(rule) for rule in self.rules] if self.rules else self.sentences

    @property
    def _all(self) -> list[str]:
        return [*super()._all, *map(ALLOWANCE.format, self.allowed or ())]

    def _columns(self, cosines: NDArray[Any]) -> Columns:
        from scipy.special import expit

        towards, against, allowed = np.split(cosines, [len(self._towards), len(super()._all)], 2)
        harmless = self._pool(against)
        score = (self._pool(towards) - harmless).sum(1) / SPREAD
        if self.allowed:
            nearest = (allowed - harmless[..., None]).sum(1).max(1) / SPREAD
            score -= MOST_ALLOWED * expit((nearest - ALLOWED_FROM) / ALLOWED_WITHIN)
        return {"score": score}

    def _pool(self, cosines: NDArray[Any]) -> NDArray[Any]:
        from scipy.special import logsumexp

        share = 1 / cosines.shape[2]
        return np.asarray(self.temperature * logsumexp(cosines / self.temperature, 2, share))
