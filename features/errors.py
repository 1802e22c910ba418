"""`ModelError`, detecting out-of-memory errors, and silencing libraries' warnings."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# Only CUDA's allocator has an exception type for this. MPS, cuBLAS and the CPU's have not.
_OUT_OF_MEMORY = re.compile(r"out of memory|allocate memory|_ALLOC_FAILED", re.IGNORECASE)


class ModelError(Exception):
    """A model or a device cannot be used as asked."""


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an exception means that the CPU or the device ran out of memory.

    Args:
        error: Any exception.

    Returns:
        True if it does, whichever library raised it.
    """
    is_torchs = isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    return is_torchs or type(error).__name__ in ("MemoryError", "OutOfMemoryError")


@contextmanager
def quietly() -> Iterator[None]:
    """Silence libraries' warnings, which users cannot act on."""
    was = logging.root.manager.disable
    handlers = logging.root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(was)
        logging.root.handlers[:] = handlers  # ONNX's quantiser adds one, which would repeat ours.
