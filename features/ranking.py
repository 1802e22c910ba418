"""A zero-shot harm score, from prompt similarity and a toxicity model. It needs no labels."""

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
# The typical standard deviation of the cosine margin. It is a constant, so that no meme's score
# depends on the other memes.
SPREAD = 0.015


class Ranking(ZeroShot):
    """Gives `score` (1,). Higher is worse, and its standard deviation over memes is about 1.

    It also has the settings of `ZeroShot` and `Prompts`.

    Attributes:
        rules: The rules of a policy, which replace `sentences`.
        temperature: The temperature of the soft maximum over prompts, since one match is enough.
        toxicity: A classifier stage whose classes are all kinds of toxicity.
        toxicity_weight: The weight of that stage's mean logit in the score.
    """

    vectors: ClassVar[tuple[str, ...]] = ("score",)

    rules: list[str] | None = Field(default=None, min_length=1)
    temperature: float = Field(default=0.03, gt=0)
    toxicity: str = "toxicity"
    toxicity_weight: float = 0.13

    def sources(self) -> dict[str, str]:
        return {**super().sources(), "toxicity": f"{self.toxicity}.logits"}

    def warning_for_sources(self, signatures: Mapping[str, Signature]) -> str | None:
        return super().warning_for_sources(
            {name: signatures[name] for name in (self.image, self.text)}
        )

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        prompts = super().load(device, sequences)

        def prepare(inputs: Inputs) -> tuple[NDArray[Any], float]:
            return prompts.prepare(inputs), float(np.mean(inputs["toxicity"]))

        def run(batch: Sequence[tuple[NDArray[Any], float]]) -> Columns:
            cosines, toxicity = zip(*batch, strict=True)
            likeness = np.sum(prompts.run(cosines)["scores"], 1) / SPREAD
            score = likeness + self.toxicity_weight * np.array(toxicity)
            return {"score": score[:, None].astype(np.float32)}

        return replace(prompts, prepare=prepare, run=run)

    @property
    def _towards(self) -> list[str]:
        return [RULE.format(rule) for rule in self.rules] if self.rules else self.sentences

    def _pool(self, cosines: NDArray[Any]) -> NDArray[Any]:
        from scipy.special import logsumexp

        share = 1 / cosines.shape[2]
        return np.asarray(self.temperature * logsumexp(cosines / self.temperature, 2, share))
