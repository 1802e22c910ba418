"""Cache of models converted to ONNX, so that each is converted only once."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from memefuse.cache.files import write_atomically
from memefuse.cache.keys import digest_bytes, digest_json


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
