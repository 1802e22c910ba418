"""What the cache keeps about models: pins, and conversions to ONNX.

A pin records which weights a name resolved to, so keys can be computed without the model.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from memefuse.cache.files import write_atomically, write_json
from memefuse.cache.keys import digest_bytes, digest_json

FORMAT = 1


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


def keep_model(root: Path, identity: object, convert: Callable[[], bytes]) -> bytes:
    """Read a converted model from the cache, or convert and store it if it is absent or damaged.

    Args:
        root: The cache folder.
        identity: JSON data that holds everything that determines the converted model.
        convert: Converts the model, and returns the ONNX file's bytes.

    Returns:
        The ONNX file's bytes.
    """
    folder, key = root / "models", digest_json(identity)[:16]
    for path in sorted(folder.glob(f"{key}-*.onnx")):
        with suppress(OSError):
            if path.stem.endswith(digest_bytes(model := path.read_bytes())):
                return model
    model = convert()
    path = folder / f"{key}-{digest_bytes(model)}.onnx"
    # With a read-only cache, the model is converted each time.
    with suppress(PermissionError), write_atomically(path) as temporary:
        temporary.write_bytes(model)
        for damaged in folder.glob(f"{key}-*.onnx"):
            damaged.unlink(missing_ok=True)
    return model
