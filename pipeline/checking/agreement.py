"""Comparing each extractor's outputs on a device with the CPU's, by their lowest cosine."""

import logging
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from memefuse.features import EARLIER_NAMES, EXTRACTORS, OCR_ENGINES, Encoder, Extractor, Inputs
from memefuse.features.contract import made_up_memes
from memefuse.features.device import Device
from memefuse.features.errors import quietly
from memefuse.features.regions.faster_rcnn import FasterRcnn
from memefuse.pipeline.checking.checkpoints import CHECKPOINTS
from memefuse.pipeline.checking.rates import draw_picture

Outputs = Mapping[str, NDArray[Any]]  # One meme's columns.

log = logging.getLogger(__name__)

LEAST_COSINE = {"float32": 0.9999, "float16": 0.999, "bfloat16": 0.999}


class Mismatch(Exception):
    """The outputs cannot be compared by a meaningful cosine."""


class Measure:
    """Compares every output vector, including each cell of a grid and each token."""

    title = "outputs"

    def run(self, encoder: Encoder, memes: Sequence[Inputs]) -> list[Outputs]:
        columns = encoder(memes)
        return [{name: rows[i] for name, rows in columns.items()} for i in range(len(memes))]

    def least_cosine(
        self, found: Sequence[Outputs], expected: Sequence[Outputs], needed: float
    ) -> float:
        """The lowest cosine. Raises Mismatch if even mismatched rows would reach `needed`."""
        cosines = [self._compare(*pair) for pair in zip(found, expected, strict=True)]
        for name in self._columns(expected[0]):
            rows = np.concatenate([_unit(meme, name) for meme in expected])
            if (rows * np.roll(rows, len(rows) // 2, 0)).sum(1).min() >= needed:
                raise Mismatch(f"the rows of `{name}` are all alike, so agreeing proves nothing")
        return min(cosines)

    def _columns(self, meme: Outputs) -> list[str]:
        return [name for name, row in meme.items() if np.asarray(row).dtype.kind == "f"]

    def _compare(self, found: Outputs, expected: Outputs) -> float:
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

    def _columns(self, meme: Outputs) -> list[str]:
        return ["features", "boxes"]

    def _compare(self, found: Outputs, expected: Outputs) -> float:
        counts = len(found["boxes"]), len(expected["boxes"])
        if min(counts) <= max(counts) / 2:
            raise Mismatch("it found {} boxes, and {} on the CPU".format(*counts))
        cosines = [_unit(expected, name) @ _unit(found, name).T for name in self._columns(found)]
        return float(np.quantile(np.min(cosines, 0).max(1), 1 - self._share))


class States(Measure):
    """Compares each layer's state. An untrained model's answers are too alike to show a fault."""

    title = "hidden states"

    def _columns(self, meme: Outputs) -> list[str]:
        return ["layers"]


class Steps(Measure):
    """Compares a captioner's last linear layer at each decoding step. Captions must be equal."""

    title = "decoding steps"

    def run(self, encoder: Encoder, memes: Sequence[Inputs]) -> list[Outputs]:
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

    def _compare(self, found: Outputs, expected: Outputs) -> float:
        if not expected["caption"] or found["caption"] != expected["caption"]:
            raise Mismatch(f"it wrote '{found['caption']}', and '{expected['caption']}' on the CPU")
        return super()._compare(found, expected)


def _unit(meme: Outputs, name: str) -> NDArray[np.float64]:
    """A column as (rows, width), with rows of length 1."""
    rows = np.atleast_2d(meme[name]).astype(np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and lengths.all()):
        raise Mismatch(f"`{name}` has rows that are zero or not finite")
    return np.asarray(rows / lengths)


def compare_kind(name: str, device: Device) -> dict[str, Any]:
    """Run one kind of extractor on its seeded checkpoint, and give its row of the report."""
    log.info("checking %s", name)
    kind = EXTRACTORS[name]
    measure, cosine, problem = _measure_for(kind), None, None
    try:
        with TemporaryDirectory(prefix="memefuse-") as folder:
            with quietly():  # transformers warns about its own default configs.
                settings = CHECKPOINTS[name](Path(folder))
            cosine = _agreement(kind(**settings), measure, device)
        device.release()
    except Exception as error:  # Whatever one kind raises, the others still run.
        problem = describe_error(error)
    needed = _needed(device)
    return {
        "extractor": name,
        "compared": measure.title,
        "cosine": cosine,
        "needed": needed,
        "passed": problem is None and cosine is not None and cosine >= needed,
        "error": problem,
    }


def not_run() -> dict[str, str]:
    """The reason why each skipped extractor is not checked."""
    reasons = {
        "it is not installed": [] if find_spec("detectron2") else ["detectron2"],
        "OCR runs outside torch": [*OCR_ENGINES, "eraser"],
        "it is arithmetic in numpy": ["agreement", "sentiment-probe", "combined-sentiment"],
        "it counts n-grams, outside torch": ["bengali-hate"],
        "it is arithmetic in numpy, after a text model": ["prompts", "zero-shot", "ranking"],
        **{f"it is another name for {earlier}": [name] for name, earlier in EARLIER_NAMES.items()},
        "its kernels are those of text-encoder": ["sentence-encoder"],
        "its kernels are those of text-sentiment": ["text-classifier", "hate-text"],
        "its kernels are those of siglip-image and timm": ["image-classifier"],
        "its values are computed elsewhere": ["imported", "imported-vectors"],
    }
    return {name: reason for reason, names in reasons.items() for name in names}


def describe_error(error: Exception) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}", 400, placeholder=" ...")


def _measure_for(kind: type[Extractor]) -> Measure:
    if "boxes" in kind.details:
        return Boxes(share=0.1 if issubclass(kind, FasterRcnn) else 1)
    if "layers" in kind.sequences:
        return States()
    return Steps() if "caption" in kind.details else Measure()


def _agreement(extractor: Extractor, measure: Measure, device: Device) -> float:
    """The lowest cosine between a batch run on the device and each meme run alone on the CPU."""
    padded = made_up_memes(extractor)[2:4]  # These differ in length, so that a batch is padded.
    memes = [{**meme, "image": draw_picture(seed)} for seed, meme in enumerate(padded)]
    encoder = extractor.load(device, extractor.sequences)
    found = measure.run(encoder, memes)
    if device.name != "cpu" or device.rounds_to:
        encoder = extractor.load(Device("cpu", exact=True), extractor.sequences)
    # No oneDNN and no fused attention, so that the CPU's own fast kernels are checked too.
    with quietly(), torch.backends.mkldnn.flags(enabled=False), sdpa_kernel(SDPBackend.MATH):
        expected = [outputs for meme in memes for outputs in measure.run(encoder, [meme])]
    return measure.least_cosine(found, expected, _needed(device))


def _needed(device: Device) -> float:
    """The least cosine, by the precision that the device has chosen for its loaded model."""
    return LEAST_COSINE[device.describe()["compute"]]
