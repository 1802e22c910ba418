"""Converted models, kept so that each is converted once."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from memefuse.cache.files import write_atomically
from memefuse.cache.keys import digest_bytes, digest_json


def keep_model(root: Path, identity: object, convert: Callable[[], bytes]) -> bytes:
    """The model that is kept under `identity`. One that is absent or damaged is made anew."""
    folder, key = root / "models", digest_json(identity)[:16]
    for path in sorted(folder.glob(f"{key}-*.onnx")):
        with suppress(OSError):
            if path.stem.endswith(digest_bytes(model := path.read_bytes())):
                return model
            path.unlink()
    model = convert()
    with write_atomically(folder / f"{key}-{digest_bytes(model)}.onnx") as temporary:
        temporary.write_bytes(model)
    return model
