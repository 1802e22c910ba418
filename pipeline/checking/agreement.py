"""Comparing each extractor's output on a device with a reference computed on the CPU."""

import logging
import textwrap
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from memefuse.features import EXTRACTORS, Extractor
from memefuse.features.device import Device
from memefuse.pipeline.checking.checkpoints import Settings, save_siglip
from memefuse.pipeline.checking.kinds import KINDS, Kind, not_run
from memefuse.pipeline.checking.measures import plain_kernels
from memefuse.pipeline.checking.memes import make_inputs

log = logging.getLogger(__name__)

LEAST_COSINE = {"float32": 0.9999, "float16": 0.999, "bfloat16": 0.999}


def compare_kinds(device: str, siglip: Path) -> Iterator[dict[str, Any]]:
    """Yield a result for each extractor. Only SigLIP's checkpoint is kept, in `siglip`."""
    skipped = not_run()
    names = (name for name in KINDS if name not in skipped)
    for save, sharing in groupby(names, lambda name: KINDS[name].save):
        with TemporaryDirectory(prefix="memefuse-") as scratch:
            saved = cache(partial(save, siglip if save is save_siglip else Path(scratch)))
            for name in sharing:
                log.info("checking %s", name)
                yield _check_kind(name, saved, Device(device))


def describe_error(error: Exception) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}", 400, placeholder=" ...")


def _check_kind(name: str, saved: Callable[[], Settings], device: Device) -> dict[str, Any]:
    kind, needed = KINDS[name], LEAST_COSINE[device.describe()["compute"]]
    cosine, problem = None, None
    try:
        cosine = _agreement(kind, EXTRACTORS[name](**saved(), **kind.settings), device, needed)
        device.release()
    except Exception as error:  # Whatever one kind raises, the others still run.
        problem = describe_error(error)
    return {
        "extractor": name,
        "compared": kind.measure.title,
        "cosine": cosine,
        "needed": needed,
        "passed": problem is None and cosine is not None and cosine >= needed,
        "error": problem,
    }


def _agreement(kind: Kind, extractor: Extractor, device: Device, needed: float) -> float:
    """The lowest cosine between a batch run on the device and each meme run alone on the CPU."""
    memes = [make_inputs(extractor, seed) for seed in range(kind.memes)]
    encoder = extractor.load(device, extractor.sequences)
    found = kind.measure.run(encoder, memes)
    if device.name != "cpu":
        encoder = extractor.load(Device("cpu"), extractor.sequences)
    with plain_kernels():
        expected = [row for meme in memes for row in kind.measure.run(encoder, [meme])]
    return kind.measure.least_cosine(found, expected, needed)
