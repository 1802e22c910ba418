"""Lazily reading the named arrays of an `.npz`, `.npy` or Parquet file."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from memefuse.features.unpickle import read_npy
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.importing.mmf_npy import INFO

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

EMBEDDING = "embedding"
PARQUET = (".parquet", ".pq")

Columns = dict[str, Callable[[], NDArray[Any]]]


def holds_vectors(paths: Sequence[Path]) -> bool:
    """Whether files hold vectors, and not regions. An `.npy` in an mmf pair holds regions."""
    suffixes = [path.suffix.lower() for path in paths]
    if suffixes == [".npy"]:
        [path] = paths
        has_info = path.stem.endswith(INFO) or path.with_stem(path.stem + INFO).exists()
        return not (has_info or path.is_dir())
    return any(suffix in (".npz", ".jsonl", *PARQUET) for suffix in suffixes)


@contextmanager
def open_columns(path: Path) -> Iterator[Columns]:
    """By name, a function that reads each array. An `.npy` has only `embedding`."""
    if not path.is_file():
        raise InputError(f"no file {path}.")
    if (suffix := path.suffix.lower()) == ".npy":
        yield {EMBEDDING: _lazy(path, partial(read_npy, path))}
    elif suffix == ".npz":
        with _reading(path):
            archive = zipfile.ZipFile(path)
        with archive:
            members = (name for name in archive.namelist() if name.endswith(".npy"))
            yield {
                name.removesuffix(".npy"): _lazy(path, partial(_read_member, archive, name))
                for name in members
            }
    elif suffix in PARQUET:
        from pyarrow.parquet import ParquetFile

        with _reading(path):
            file = ParquetFile(path)
            names = file.schema_arrow.names
        with file:
            yield {name: _lazy(path, partial(_read_column, file, name)) for name in names}
    else:
        raise InputError(f"cannot import vectors from {path}. Give an .npz, .npy or .parquet file.")


def _lazy(path: Path, read: Callable[[], NDArray[Any]]) -> Callable[[], NDArray[Any]]:
    return cache(_reading(path)(read))


def _read_member(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    return read_npy(cast(Path, zipfile.Path(archive, name)))  # `read_npy` needs no more of a Path.


def _read_column(file: "ParquetFile", name: str) -> NDArray[Any]:
    """A column of lists gives an array of arrays. A null is NaN among numbers, and else None."""
    import pyarrow as pa

    column = file.read([name]).column(name).combine_chunks()
    if isinstance(column, pa.ExtensionArray):  # Such as Arrow's tensors.
        column = column.storage
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    return np.asarray(column.to_numpy(zero_copy_only=False))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # zipfile, zlib and pyarrow each have many types for damage.
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InputError(
            f"cannot read {path}: {cause}. Save it again, with plain numbers and strings."
        ) from error
