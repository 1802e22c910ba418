"""One score of harm from sentences and a toxicity model, with no labels."""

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

# A bare rule is far from every meme, whatever it is about.
RULE = "a meme that breaks this rule: {}"
# Of the cosines' difference, over memes. A constant, so that no meme's score depends on another.
SPREAD = 0.015


class Ranking(ZeroShot):
    """Gives `score` (1,): higher is worse, and its standard deviation over memes is about 1."""

    vectors: ClassVar[tuple[str, ...]] = ("score",)

    rules: list[str] | None = Field(default=None, min_length=1)  # In place of `sentences`.
    # Of the soft maximum over a list, since being like one sentence is enough.
    temperature: float = Field(default=0.03, gt=0)
    toxicity: str = "toxicity"  # A stage whose classes are all kinds of toxicity.
    toxicity_weight: float = 0.13  # Of the mean of its logits.

    def sources(self) -> dict[str, str]:
        return {**super().sources(), "toxicity": f"{self.toxicity}.logits"}

    def doubt_sources(self, signatures: Mapping[str, Signature]) -> str | None:
        return super().doubt_sources({name: signatures[name] for name in (self.image, self.text)})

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
