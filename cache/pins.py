"""Which weights a model's name stood for, so that keys are found again without the model."""

import json
from contextlib import suppress
from pathlib import Path

from memefuse.cache.files import write_json
from memefuse.cache.keys import digest_json
from memefuse.cache.shard import FORMAT


def read_pin(root: Path, name: str) -> str | None:
    """The weights that the name last stood for."""
    return next(reversed(read_pins(root, name)), None)


def read_pins(root: Path, name: str) -> list[str]:
    """All that it has stood for, the latest last."""
    try:
        pin = json.loads(_path(root, name).read_bytes())
        return [*map(str, pin.get("earlier", ())), str(pin["weights"])]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []


def write_pin(root: Path, name: str, weights: str) -> None:
    if (known := read_pins(root, name))[-1:] != [weights]:
        earlier = [each for each in known if each != weights]
        pin = {"format": FORMAT, "name": name, "weights": weights, "earlier": earlier}
        with suppress(OSError):  # A read-only cache still serves its rows.
            write_json(_path(root, name), pin)


def _path(root: Path, name: str) -> Path:
    return root / "pins" / f"{digest_json(name)}.json"
