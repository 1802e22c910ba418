"""A restricted unpickler that loads only plain data and numpy arrays, and runs no code."""

import math
import pickle
import pickletools
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray


class _Type:
    """Stand-in for a dtype. With a real one, a pickle could pass raw bytes off as objects."""

    def __init__(self, code: str, *_: object) -> None:
        self._code = str(code)
        self._order: Any = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._order = state[1]

    def real(self) -> np.dtype[Any]:
        dtype = np.dtype(self._code).newbyteorder(self._order)
        if dtype.kind not in "biufSUO":
            raise ValueError(f"it holds an array of {dtype}")
        return dtype


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        shape, kind, is_fortran, values = state[-4:]
        dtype = _Type.real(kind)
        if dtype.hasobject and not (isinstance(values, list) and len(values) == math.prod(shape)):
            raise ValueError("an array does not fill its shape")
        super().__setstate__((1, shape, dtype, is_fortran, values))


def _from_buffer(data: bytes, kind: _Type, shape: Any = (), order: Any = "C") -> Any:
    return np.frombuffer(data, _Type.real(kind)).reshape(shape, order=order).view(_Array)


def _scalar(kind: _Type, data: bytes | str) -> Any:
    return _from_buffer(data.encode("latin1") if isinstance(data, str) else data, kind).item()


_NUMPY = {
    "_reconstruct": lambda *_: np.empty(0).view(_Array),  # Its state follows.
    "_frombuffer": _from_buffer,
    "scalar": _scalar,
}
ALLOWED: dict[tuple[str, str], Any] = {
    **{
        (f"numpy.{core}.{module}", name): function
        for core in ("core", "_core")
        for module in ("multiarray", "numeric")
        for name, function in _NUMPY.items()
    },
    ("numpy", "ndarray"): None,  # Only ever an argument of `_reconstruct`.
    ("numpy", "dtype"): _Type,
    ("collections", "OrderedDict"): OrderedDict,
    # Protocol 2 writes bytes in these two ways.
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("__builtin__", "bytes"): lambda: b"",
}


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise ValueError(f"it asks for {module}.{name}, and only plain data is read")
        allowed = ALLOWED[module, name]
        # A fresh wrapper, since a pickle may set attributes on whatever it is given.
        return lambda *arguments: allowed(*arguments)


def _has_oversized_memo(file: IO[bytes]) -> bool:
    """Whether a memo index is absurd. One bad byte can make the unpickler allocate 64 GB."""
    start = file.tell()
    with suppress(ValueError):  # The unpickler reports any other damage.
        for count, (opcode, index, _) in enumerate(pickletools.genops(file)):
            if opcode.name.endswith("PUT") and int(index or 0) > count + 2**16:
                return True
    file.seek(start)
    return False


def unpickle(file: IO[bytes]) -> Any:
    """Load a pickle of plain data and numpy arrays, without running any code in it.

    Args:
        file: A seekable binary file, positioned at the pickle's start.

    Returns:
        The unpickled data.

    Raises:
        ValueError: If the pickle is damaged, or holds any other type.
    """
    try:
        if _has_oversized_memo(file):
            raise ValueError("it is damaged")
        # Python 2 wrote an array's bytes as a string, which only latin1 gives back.
        return _Restricted(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(f"the pickle is refused: {str(error) or type(error).__name__}") from None


def read_npy(path: Path) -> NDArray[Any]:
    """Read a .npy file, using `unpickle` for an object array. Raises ValueError as that does."""
    with path.open("rb") as file:
        try:
            is_old = npy.read_magic(file) == (1, 0)
            header = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
        except Exception:  # numpy parses the header as Python, and raises whatever that does.
            raise ValueError(f"{path.name} is not a .npy file") from None
        shape, is_fortran, dtype = header
        if dtype.hasobject:
            return np.asarray(unpickle(file), object)
        try:
            order: Any = "F" if is_fortran else "C"
            return np.frombuffer(file.read(), dtype).reshape(shape, order=order)
        except ValueError:
            raise ValueError(f"{path.name} does not fill its shape {shape}") from None
