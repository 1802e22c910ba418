"""Running each kind of extractor on a device and on the CPU."""

import logging
import textwrap
from collections.abc import Iterator
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from memefuse.features import EXTRACTORS, Extractor
from memefuse.features.device import Device
from memefuse.pipeline.checking.checkpoints import Settings, save_siglip
from memefuse.pipeline.checking.kinds import KINDS, Kind, not_run
from memefuse.pipeline.checking.measures import least_cosine, plain_kernels
from memefuse.pipeline.checking.memes import make_inputs

log = logging.getLogger(__name__)

LEAST_COSINE = {"float32": 0.9999, "float16": 0.999, "bfloat16": 0.999}


def compare_kinds(device: str, siglip: Path) -> Iterator[dict[str, Any]]:
    """A record for each kind. SigLIP's checkpoint stays in `siglip`, and the others go at once."""
    skipped = not_run()
    names = (name for name in KINDS if name not in skipped)
    for save, sharing in groupby(names, lambda name: KINDS[name].save):
        with TemporaryDirectory(prefix="memefuse-") as scratch:
            saved = cache(partial(save, siglip if save is save_siglip else Path(scratch)))
            for name in sharing:
                log.info("checking %s", name)
                record = {"extractor": name, "compared": KINDS[name].measure.title}
                try:
                    yield record | _compare(name, saved(), Device(device))
                except Exception as error:  # Whatever one kind raises, the others still run.
                    yield record | _outcome(None, None, describe_error(error))


def describe_error(error: Exception) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}", 400, placeholder=" ...")


def _compare(name: str, settings: Settings, device: Device) -> dict[str, Any]:
    kind = KINDS[name]
    try:
        return _outcome(*_agreement(kind, EXTRACTORS[name](**settings, **kind.settings), device))
    finally:
        device.release()


def _agreement(kind: Kind, extractor: Extractor, device: Device) -> tuple[float, float]:
    """The least cosine of a batch on the device with each meme alone on the CPU, and its limit."""
    memes = [make_inputs(extractor, seed) for seed in range(kind.memes)]
    encoder = extractor.load(device, extractor.sequences)
    found = kind.measure.run(encoder, memes)
    if device.name != "cpu":
        encoder = extractor.load(Device("cpu"), extractor.sequences)
    with plain_kernels():
        expected = [row for meme in memes for row in kind.measure.run(encoder, [meme])]
    needed = LEAST_COSINE[device.describe()["compute"]]
    return least_cosine([*map(kind.measure.pair, found, expected)], needed), needed


def _outcome(
    cosine: float | None, needed: float | None, error: str | None = None
) -> dict[str, Any]:
    passed = cosine is not None and needed is not None and cosine >= needed
    return {"cosine": cosine, "needed": needed, "passed": passed, "error": error}
