"""Pins: records of which weights a model's name resolved to.

They let cache keys be computed on a machine that lacks the model.
"""

import json
from contextlib import suppress
from pathlib import Path

from memefuse.cache.files import write_json
from memefuse.cache.keys import digest_json

FORMAT = 1


def read_pin(root: Path, name: str) -> str | None:
    """Look up the weights that a model's name last resolved to.

    Args:
        root: The cache folder.
        name: The name that was given to `write_pin`.

    Returns:
        The weights' identifier, or None if the pin is absent or unreadable.
    """
    return next(reversed(read_pins(root, name).values()), None)


def read_pins(root: Path, name: str) -> dict[str, str]:
    """The name's pinned weights for each location, by the location's digest. The latest is last."""
    try:
        pin = json.loads(_path(root, name).read_bytes())
        return dict(pin.get("places") or {"": str(pin["weights"])})
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def write_pin(root: Path, name: str, weights: str, place: Path | None = None) -> None:
    """Record the weights that a model's name resolves to. A read-only cache is left as it is.

    Args:
        root: The cache folder.
        name: The model's name.
        weights: The weights' identifier, as it appears in cache keys.
        place: Where the weights are on disk, since one relative name can refer to several folders.
    """
    known, place_key = read_pins(root, name), digest_json(str(place)) if place else ""
    # An entry with no location and the same weights is replaced by this one.
    places = {
        key: each for key, each in known.items() if key != place_key and (key or each != weights)
    }
    if [*(places := places | {place_key: weights}).items()] != [*known.items()]:
        pin = {"format": FORMAT, "name": name, "weights": weights, "places": places}
        with suppress(OSError):  # A read-only cache still serves its rows.
            write_json(_path(root, name), pin)


def _path(root: Path, name: str) -> Path:
    return root / "pins" / f"{digest_json(name)}.json"
