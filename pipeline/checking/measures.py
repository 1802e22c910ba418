"""What is compared of an extractor's work on two devices, and their least cosine."""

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
Pairs = dict[str, tuple[NDArray[Any], NDArray[Any]]]  # Found and expected, each (rows, width).


class Mismatch(Exception):
    """The outputs have no cosine that would mean anything."""


class Measure:
    """Every vector, and every row of a grid or of tokens."""

    title = "outputs"

    def run(self, encoder: Encoder, memes: Sequence[Inputs]) -> list[Row]:
        columns = encoder(memes)
        return [{name: rows[i] for name, rows in columns.items()} for i in range(len(memes))]

    def pair(self, found: Row, expected: Row) -> Pairs:
        names = [name for name, row in expected.items() if np.asarray(row).dtype.kind == "f"]
        return {n: (np.atleast_2d(found[n]), np.atleast_2d(expected[n])) for n in names}


class Boxes(Measure):
    """Each box against the one nearest in features and place, since rounding reorders them.

    Rounding also changes which boxes survive suppression, so only the best `share` of the pairs
    count. A broken kernel changes them all.
    """

    title = "matched boxes"

    def __init__(self, share: float) -> None:
        self._share = share

    def pair(self, found: Row, expected: Row) -> Pairs:
        counts = len(found["boxes"]), len(expected["boxes"])
        if min(counts) <= max(counts) / 2:
            raise Mismatch("it found {} boxes, and {} on the CPU".format(*counts))
        names = ("features", "boxes")
        cosines = np.minimum(*(_unit(expected[name]) @ _unit(found[name]).T for name in names))
        kept = np.argsort(-cosines.max(1))[: round(self._share * len(cosines))]
        nearest = cosines.argmax(1)[kept]
        return {name: (found[name][nearest], expected[name][kept]) for name in names}


class Steps(Measure):
    """A captioner's last linear layer at each step. The captions must also be the same."""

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

    def pair(self, found: Row, expected: Row) -> Pairs:
        if not expected["caption"] or found["caption"] != expected["caption"]:
            raise Mismatch(f"it wrote '{found['caption']}', and '{expected['caption']}' on the CPU")
        return super().pair(found, expected)


@contextmanager
def plain_kernels() -> Iterator[None]:
    """Convolution without oneDNN, and unfused attention: a reference for the CPU itself too."""
    mkldnn: Any = torch.backends.mkldnn
    before, mkldnn.enabled = mkldnn.enabled, False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        mkldnn.enabled = before


def least_cosine(memes: Sequence[Pairs], needed: float) -> float:
    """Raises Mismatch if the rows are so alike that the wrong one would reach `needed` too."""
    least = []
    for name in memes[0]:
        found, expected = (_unit(np.concatenate([m[name][i] for m in memes])) for i in (0, 1))
        if found.shape != expected.shape:
            raise Mismatch(f"`{name}` has the shape {found.shape}, and {expected.shape} on the CPU")
        if not (np.isfinite(found).all() and np.isfinite(expected).all()):
            raise Mismatch(f"`{name}` has rows that are zero or not finite")
        others = np.roll(expected, len(expected) // 2, 0)
        if not ((expected * others).sum(1) < needed).any():
            raise Mismatch(f"the rows of `{name}` are all alike, so agreeing would prove nothing")
        least.append((found * expected).sum(1).min())
    return float(min(least))


def _unit(rows: NDArray[Any]) -> NDArray[Any]:
    rows = rows.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))
