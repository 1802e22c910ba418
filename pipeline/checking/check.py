"""The whole check, as one record."""

import logging
import platform
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from memefuse.pipeline.errors import as_input_errors

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "torchvision", "transformers", "timm", "numpy", "PIL", "h5py")
WEIGHTS = "seeded, not real: this checks the machine, and says nothing of accuracy"


@as_input_errors()
def check(device: str = "auto") -> dict[str, Any]:
    """Check that this machine runs the extractors correctly, and measure its speed.

    The models have seeded weights of the real sizes, in a temporary folder. Nothing is
    downloaded, and the user's cache is neither read nor written.

    Parameters
    ----------
    device : str, default="auto"
        "auto", "cpu", "mps", "cuda" or "cuda:N".

    Returns
    -------
    report : dict
        What `memefuse check --json` prints.

        - "passed": whether every extractor agreed with the CPU, and the rates were measured.
        - "versions": each library's version, or None.
        - "device": its "name", its model as "device", and its precision as "compute".
        - "weights": a reminder that they are not real.
        - "extractors": for each kind that ran, its "extractor", what was "compared", the least
          "cosine", the cosine "needed", whether it "passed", and the "error" that it raised.
        - "not_run": the reason for each other kind.
        - "rates": "memes", "seconds" and "memes_per_second" of the `image` stage, for the
          "model" alone, the "decoders" alone and the whole "pipeline". Empty if there is a
          "rates_error".

    Raises
    ------
    InputError
        If this machine has no such device.
    """
    # These import torch, which takes seconds.
    from memefuse.features.device import Device
    from memefuse.pipeline.checking.agreement import compare_kinds, describe_error
    from memefuse.pipeline.checking.kinds import not_run
    from memefuse.pipeline.checking.rates import measure_rates

    chosen = Device(device)
    rates, rates_error = {}, None
    with TemporaryDirectory(prefix="memefuse-") as scratch:
        (siglip := Path(scratch, "siglip")).mkdir()
        extractors = list(compare_kinds(chosen.name, siglip))
        log.info("timing the image stage")
        try:
            rates = measure_rates(chosen.name, siglip, Path(scratch))
        except Exception as error:  # The rest of the report helps to find the cause.
            rates_error = describe_error(error)
    return {
        "passed": all(each["passed"] for each in extractors) and not rates_error,
        "versions": _versions(),
        "device": {"name": chosen.name, **chosen.describe()},
        "weights": WEIGHTS,
        "extractors": extractors,
        "not_run": not_run(),
        "rates": rates,
        "rates_error": rates_error,
    }


def _versions() -> dict[str, str | None]:
    import torch

    installed = next(iter(metadata.distributions(name="memefuse")), None)  # Not in a bare checkout.
    return {
        "memefuse": installed.version if installed else None,
        "python": platform.python_version(),
        **{name: _version_of(name) for name in LIBRARIES},
        "cuda": torch.version.cuda,
    }


def _version_of(library: str) -> str | None:
    try:
        return str(import_module(library).__version__)
    except Exception:  # The extractors that need it have reported why it does not import.
        return None
