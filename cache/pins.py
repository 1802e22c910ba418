"""Which weights a model's name stood for, so that keys are found again without the model."""

import json
from contextlib import suppress
from pathlib import Path

from memefuse.cache.files import write_json
from memefuse.cache.keys import digest_json
from memefuse.cache.shard import FORMAT


def read_pin(root: Path, name: str) -> str | None:
    try:
        return str(json.loads(_path(root, name).read_bytes())["weights"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def write_pin(root: Path, name: str, weights: str) -> None:
    if read_pin(root, name) != weights:
        with suppress(OSError):  # A read-only cache still serves its rows.
            write_json(_path(root, name), {"format": FORMAT, "name": name, "weights": weights})


def _path(root: Path, name: str) -> Path:
    return root / "pins" / f"{digest_json(name)}.json"
