"""Cosine similarities between the embeddings of a meme's picture, text and captions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, Inputs, ModelError, Signature

if TYPE_CHECKING:
    from memefuse.features.device import Device


class Agreement(Extractor):
    """Gives `scores`, the cosine of each pair of embeddings, in the order (1, 2), (1, 3), ...

    Attributes:
        between: The stages whose embeddings are compared. They must share one embedding space.
    """

    reads = ()
    vectors = ("scores",)

    model: Literal["cosine"] = "cosine"
    revision: None = None
    between: list[str] = Field(min_length=2)

    def sources(self) -> dict[str, str]:
        return {f"{stage}.embedding": f"{stage}.embedding" for stage in self.between}

    def identify(self, digest: Callable[[Path], str]) -> str:
        return self.model

    def check_sources(self, signatures: Mapping[str, Signature]) -> None:
        require_one_space(self.between, signatures)

    def warning_for_sources(self, signatures: Mapping[str, Signature]) -> str | None:
        return unknown_space_warning(signatures)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        def prepare(inputs: Inputs) -> Any:
            unit = unit_embeddings(inputs, self.between)
            return (unit @ unit.T)[np.triu_indices(len(unit), 1)]

        def run(batch: Sequence[NDArray[Any]]) -> Columns:
            return {"scores": np.array(batch, np.float32)}

        return Encoder(prepare, run, legend={"pairs": list(combinations(self.between, 2))})


def require_one_space(stages: Sequence[str], signatures: Mapping[str, Signature]) -> None:
    """Raise ModelError if these stages have different weights. User-defined ones are skipped."""
    known = [stage for stage in stages if not _is_user_defined(signatures[stage])]
    for first, other in pairwise(known):
        if (own := signatures[other]["weights"]) != (shared := signatures[first]["weights"]):
            raise ModelError(
                f"{first} is from {shared} and {other} from {own}. Their embeddings share no "
                "space, so a cosine would mean nothing. Give both stages one model."
            )


def unknown_space_warning(signatures: Mapping[str, Signature]) -> str | None:
    """A warning if a stage is user-defined or imported, so that its embedding space is unknown."""
    if own := [stage for stage, signature in signatures.items() if _is_user_defined(signature)]:
        return (
            f"memefuse cannot tell what space {own[0]} is in. The cosines mean something only if "
            f"{' and '.join(signatures)} come from one dual encoder."
        )
    return None


def _is_user_defined(signature: Signature) -> bool:
    return "code" in signature or str(signature["weights"]).startswith("import:")


def unit_embeddings(inputs: Inputs, stages: Sequence[str]) -> NDArray[Any]:
    rows = {stage: inputs[f"{stage}.embedding"] for stage in stages}
    if len({len(row) for row in rows.values()}) > 1:
        widths = ", ".join(f"{stage} has {len(row)}" for stage, row in rows.items())
        raise ModelError(f"a cosine needs embeddings of one width, and {widths} columns.")
    return unit_rows(np.array([rows[stage] for stage in stages]))


def unit_rows(embeddings: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(
        embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-12)
    )
