"""How well captions, the meme's text and its picture agree, in a space that they share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, Inputs, ModelError, Signature

if TYPE_CHECKING:
    from memefuse.features.device import Device


class Agreement(Extractor):
    """Gives `scores`: the cosine of each pair of embeddings, in the order (1, 2), (1, 3), ..."""

    reads = ()
    vectors = ("scores",)

    model: Literal["cosine"] = "cosine"
    revision: None = None
    between: list[str] = Field(min_length=2)  # Stages.

    def sources(self) -> dict[str, str]:
        return {f"{stage}.embedding": f"{stage}.embedding" for stage in self.between}

    def identify(self, digest: Callable[[Path], str]) -> str:
        return self.model

    def check_sources(self, signatures: Mapping[str, Signature]) -> None:
        require_one_space(self.between, signatures)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        def prepare(inputs: Inputs) -> Any:
            unit = unit_rows(np.array([inputs[f"{stage}.embedding"] for stage in self.between]))
            return (unit @ unit.T)[np.triu_indices(len(unit), 1)]

        def run(batch: Sequence[NDArray[Any]]) -> Columns:
            return {"scores": np.array(batch, np.float32)}

        return Encoder(prepare, run, legend={"pairs": list(combinations(self.between, 2))})


def require_one_space(stages: Sequence[str], signatures: Mapping[str, Signature]) -> None:
    first, *others = stages
    for other in others:
        if (own := signatures[other]["weights"]) != (shared := signatures[first]["weights"]):
            raise ModelError(
                f"{first} is from {shared} and {other} from {own}. Their embeddings share no "
                "space, so a cosine would mean nothing. Give both stages one model."
            )


def unit_rows(embeddings: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(
        embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-12)
    )
