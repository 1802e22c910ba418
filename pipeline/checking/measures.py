"""Ways to compare an extractor's outputs on two devices, each by their lowest cosine similarity."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from memefuse.features import Encoder, Inputs

Row = Mapping[str, NDArray[Any]]  # One meme's columns.


class Mismatch(Exception):
    """The outputs cannot be compared by a meaningful cosine."""


class Measure:
    """Compares every output vector, including each cell of a grid and each token."""

    title = "outputs"

    def run(self, encoder: Encoder, memes: Sequence[Inputs]) -> list[Row]:
        columns = encoder(memes)
        return [{name: rows[i] for name, rows in columns.items()} for i in range(len(memes))]

    def least_cosine(self, found: Sequence[Row], expected: Sequence[Row], needed: float) -> float:
        """The lowest cosine. Raises Mismatch if even mismatched rows would reach `needed`."""
        cosines = [self._compare(*pair) for pair in zip(found, expected, strict=True)]
        for name in self._columns(expected[0]):
            rows = np.concatenate([_unit(meme, name) for meme in expected])
            if (rows * np.roll(rows, len(rows) // 2, 0)).sum(1).min() >= needed:
                raise Mismatch(f"the rows of `{name}` are all alike, so agreeing proves nothing")
        return min(cosines)

    def _columns(self, meme: Row) -> list[str]:
        return [name for name, row in meme.items() if np.asarray(row).dtype.kind == "f"]

    def _compare(self, found: Row, expected: Row) -> float:
        cosines = []
        for name in self._columns(expected):
            if (shape := found[name].shape) != (wanted := expected[name].shape):
                raise Mismatch(f"`{name}` has the shape {shape}, and {wanted} on the CPU")
            cosines.append((_unit(found, name) * _unit(expected, name)).sum(1).min())
        return float(min(cosines))


class Boxes(Measure):
    """Compares each box with its best match in features and position, as rounding reorders boxes.

    Rounding also changes which boxes survive non-maximum suppression, so only the best `share` of
    the pairs count. A broken kernel changes them all.
    """

    title = "matched boxes"

    def __init__(self, share: float) -> None:
        self._share = share

    def _columns(self, meme: Row) -> list[str]:
        return ["features", "boxes"]

    def _compare(self, found: Row, expected: Row) -> float:
        counts = len(found["boxes"]), len(expected["boxes"])
        if min(counts) <= max(counts) / 2:
            raise Mismatch("it found {} boxes, and {} on the CPU".format(*counts))
        cosines = [_unit(expected, name) @ _unit(found, name).T for name in self._columns(found)]
        return float(np.quantile(np.min(cosines, 0).max(1), 1 - self._share))


class Steps(Measure):
    """Compares a captioner's last linear layer at each decoding step. Captions must be equal."""

    title = "decoding steps"

    def run(self, encoder: Encoder, memes: Sequence[Inputs]) -> list[Row]:
        outputs: dict[torch.nn.Module, list[torch.Tensor]] = defaultdict(list)

        def record(layer: torch.nn.Module, _: Any, output: Any) -> None:
            if isinstance(layer, torch.nn.Linear) and output.ndim == 3:
                # Put back at the end, so that the last key is the last layer to run.
                outputs[layer] = [*outputs.pop(layer, []), output[:, 0].clone()]  # The best beam.

        with torch.nn.modules.module.register_module_forward_hook(record):
            rows = super().run(encoder, memes)
        # A step has a row for each meme, or else the memes went one after another.
        steps = torch.stack(outputs.popitem()[1], 1).float().cpu().numpy()
        steps = steps.reshape(len(memes), -1, steps.shape[-1])
        return [{**row, "steps": own} for row, own in zip(rows, steps, strict=True)]

    def _compare(self, found: Row, expected: Row) -> float:
        if not expected["caption"] or found["caption"] != expected["caption"]:
            raise Mismatch(f"it wrote '{found['caption']}', and '{expected['caption']}' on the CPU")
        return super()._compare(found, expected)


@contextmanager
def plain_kernels() -> Iterator[None]:
    """Use no oneDNN and no fused attention, so that the CPU's own fast kernels are checked too."""
    mkldnn: Any = torch.backends.mkldnn
    before, mkldnn.enabled = mkldnn.enabled, False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        mkldnn.enabled = before


def _unit(meme: Row, name: str) -> NDArray[np.float64]:
    """A column as (rows, width), with rows of length 1."""
    rows = np.atleast_2d(meme[name]).astype(np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and lengths.all()):
        raise Mismatch(f"`{name}` has rows that are zero or not finite")
    return np.asarray(rows / lengths)
