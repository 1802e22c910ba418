"""Image sentiment from a linear probe on a cached embedding."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from safetensors.numpy import load_file

from memefuse.features.base import Columns, Encoder, Signature
from memefuse.features.fitted import WEIGHTS_FILE, read_checkpoint_json
from memefuse.features.sentiment.checkpoint import (
    DESCRIPTION_FILE,
    FittedSentiment,
    ProbeDescription,
)
from memefuse.features.weights import loading

if TYPE_CHECKING:
    from memefuse.features.device import Device


class SentimentProbe(FittedSentiment):
    """Gives sentiment `logits` (classes,), from a linear probe.

    Attributes:
        model: The name of a shipped probe, or a folder that `memefuse fit image-sentiment` wrote.
        backbone: The stage whose embedding it reads.
    """

    reads = ()
    remedy = (
        "Set the stage's `model` in a recipe to a shipped probe, or to a folder that "
        "`memefuse fit image-sentiment` wrote."
    )

    model: str = Field(default="oasis-siglip2", min_length=1)
    revision: None = None
    backbone: str = "image"

    def sources(self) -> dict[str, str]:
        return {"embedding": f"{self.backbone}.embedding"}

    def check_sources(self, signatures: Mapping[str, Signature]) -> None:
        wanted, given = self._description().trained_on, signatures[self.backbone]
        self.require_features("image-sentiment", wanted, self.backbone, given)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        with loading(self):
            arrays = load_file(self.folder / WEIGHTS_FILE)
            weight, bias = arrays["weight"], arrays["bias"]  # (classes, width) and (classes,)

        def run(logits: Sequence[NDArray[Any]]) -> Columns:
            return {"logits": np.array(logits, np.float32)}

        return Encoder(
            prepare=lambda inputs: weight @ inputs["embedding"] + bias,
            run=run,
            legend={"classes": self._description().classes},
        )

    def _description(self) -> ProbeDescription:
        return read_checkpoint_json(self.folder / DESCRIPTION_FILE, ProbeDescription, "a probe")
