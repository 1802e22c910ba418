"""`check`: a report of library versions, agreement with the CPU, and throughput."""

import logging
import platform
from importlib import import_module, metadata
from typing import Any

from memefuse.pipeline.errors import as_input_errors

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "torchvision", "transformers", "timm", "numpy", "PIL", "h5py")
WEIGHTS = "seeded, not real: this checks the machine, and says nothing of accuracy"


@as_input_errors()
def check(device: str = "auto") -> dict[str, Any]:
    """Check that this machine runs the extractors correctly, and measure its speed.

    The models have seeded random weights of the real sizes, in a temporary folder. Nothing is
    downloaded, and your cache is neither read nor written.

    Args:
        device: As for `Options`.

    Returns:
        The dictionary that `memefuse check --json` prints, with these keys.

        - `passed`: whether every extractor agreed with the CPU, and the rates were measured.
        - `versions`: each library's version, or None.
        - `device`: its `name`, its model as `device`, and its precision as `compute`.
        - `weights`: a reminder that the weights are not real.
        - `extractors`: for each one that ran, its name as `extractor`, what was `compared`, the
          lowest `cosine`, the cosine `needed`, whether it `passed`, and any `error`.
        - `not_run`: the reason why each other extractor was skipped.
        - `rates`: the `memes`, `seconds` and `memes_per_second` of the `image` stage, for the
          `model` alone, the picture `decoders` alone, and the whole `pipeline`.
        - `rates_error`: why `rates` is empty, or None.

    Raises:
        InputError: If this machine has no such device.
    """
    # These import torch, which takes seconds.
    from memefuse.features.device import Device
    from memefuse.pipeline.checking.agreement import compare_kind, describe_error, not_run
    from memefuse.pipeline.checking.checkpoints import CHECKPOINTS
    from memefuse.pipeline.checking.rates import measure_rates

    chosen, skipped = Device(device), not_run()
    extractors = [compare_kind(name, Device(device)) for name in CHECKPOINTS if name not in skipped]
    log.info("timing the image stage")
    try:
        rates, rates_error = measure_rates(chosen), None
    except Exception as error:  # The rest of the report helps to find the cause.
        rates, rates_error = {}, describe_error(error)
    return {
        "passed": all(each["passed"] for each in extractors) and not rates_error,
        "versions": _versions(),
        "device": {"name": chosen.name, **chosen.describe()},
        "weights": WEIGHTS,
        "extractors": extractors,
        "not_run": skipped,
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
