"""The sentiment feature of Das et al.: the text's logits, the picture's, and their sum."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from memefuse.features.base import Columns, Encoder, Extractor, Inputs

if TYPE_CHECKING:
    from memefuse.features.device import Device

ENDS = [0, -1]


class CombinedSentiment(Extractor):
    """Gives `text` and `image`, the two stages' logits, and their `sum`.

    Models with the same number of classes are summed class by class. Otherwise the sum has two
    classes, the most negative and the most positive.

    Attributes:
        text: The stage that gives the text's sentiment.
        image: The stage that gives the picture's sentiment.
    """

    reads = ()
    vectors = ("text", "image", "sum")

    model: Literal["sum"] = "sum"
    revision: None = None
    text: str = "text-sentiment"
    image: str = "image-sentiment"

    def sources(self) -> dict[str, str]:
        return {"of text": f"{self.text}.logits", "of image": f"{self.image}.logits"}

    def identify(self, digest: Callable[[Path], str]) -> str:
        return self.model

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        def prepare(inputs: Inputs) -> tuple[NDArray[Any], ...]:
            text, image = inputs["of text"], inputs["of image"]
            return (
                text,
                image,
                text + image if len(text) == len(image) else text[ENDS] + image[ENDS],
            )

        def run(batch: Sequence[tuple[NDArray[Any], ...]]) -> Columns:
            columns = zip(self.vectors, zip(*batch, strict=True), strict=True)
            return {name: np.array(rows, np.float32) for name, rows in columns}

        return Encoder(prepare, run)
