"""Which weights a model's name stood for, so that keys are found again without the model."""

import json
from contextlib import suppress
from pathlib import Path

from memefuse.cache.files import write_json
from memefuse.cache.keys import digest_json

FORMAT = 1


def read_pin(root: Path, name: str) -> str | None:
    """The weights that the name last stood for."""
    return next(reversed(read_pins(root, name).values()), None)


def read_pins(root: Path, name: str) -> dict[str, str]:
    """What it last stood for in each place, the latest last. Places go by their digests."""
    try:
        pin = json.loads(_path(root, name).read_bytes())
        return dict(pin.get("places") or {"": str(pin["weights"])})
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def write_pin(root: Path, name: str, weights: str, place: Path | None = None) -> None:
    """`place` is where the weights lie, since a relative name can stand for several folders."""
    known, own = read_pins(root, name), digest_json(str(place)) if place else ""
    # An entry with no place is taken for this one if its weights are the same.
    places = {key: each for key, each in known.items() if key != own and (key or each != weights)}
    if [*(places := places | {own: weights}).items()] != [*known.items()]:
        pin = {"format": FORMAT, "name": name, "weights": weights, "places": places}
        with suppress(OSError):  # A read-only cache still serves its rows.
            write_json(_path(root, name), pin)


def _path(root: Path, name: str) -> Path:
    return root / "pins" / f"{digest_json(name)}.json"
