"""Reading an `.npz`, `.npy` or Parquet file of vectors: its ids, and its features as one matrix."""

import logging
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from memefuse.features.unpickle import read_npy
from memefuse.pipeline.data.columns import count_known_names, has_column
from memefuse.pipeline.data.layout import split_name
from memefuse.pipeline.data.text import fold, normalise_text
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.importing.region_files import INFO

log = logging.getLogger(__name__)

EMBEDDING = "embedding"
PARQUET = (".parquet", ".pq")
NUMBERS = "biuf"  # Kinds of dtype.
EXPORTED = re.compile(r"[\w-]+\.[\w.]+")  # STAGE.COLUMN
ROW_NUMBERS = re.compile(r"__index_level_\d+__|Unnamed: \d+|index")  # As pandas names them.

Columns = dict[str, Callable[[], NDArray[Any]]]  # Each is read only if it is needed.


class Vectors(NamedTuple):
    values: NDArray[np.float32]  # (rows, width)
    columns: list[str]  # The file's arrays that make up `values`, from left to right.
    ids: list[str] | None  # None where the rows are in manifest order.
    splits: list[str] | None


def holds_vectors(paths: Sequence[Path]) -> bool:
    """Whether files hold vectors, and not regions. An `.npy` in an mmf pair holds regions."""
    suffixes = [path.suffix.lower() for path in paths]
    if suffixes == [".npy"]:
        [path] = paths
        has_info = path.stem.endswith(INFO) or path.with_stem(path.stem + INFO).exists()
        return not (has_info or path.is_dir())
    return any(suffix in (".npz", ".jsonl", *PARQUET) for suffix in suffixes)


def read_vectors(
    path: Path,
    chosen: Sequence[str] | None = None,
    id_column: str | None = None,
    manifest_columns: Collection[str] = (),
) -> Vectors:
    """Read the vectors in `path`, from the `chosen` arrays or else from those detected.

    `id_column` is the manifest's, which the file may use in place of `id`. A column that is one of
    `manifest_columns` may be a label, and so is never a feature unless it is chosen.
    """
    if not path.is_file():
        raise InputError(f"no file {path}.")
    if path.suffix.lower() not in (".npy", ".npz", *PARQUET):
        raise InputError(f"cannot import vectors from {path}. Give an .npz, .npy or .parquet file.")
    with path.open("rb") as file:
        with _reading(path):
            readers = _columns(path, file)
        columns: Columns = {name: cache(_reading(path)(read)) for name, read in readers.items()}
        ids = splits = None
        if path.suffix.lower() != ".npy":
            known = (name for name in columns if has_column([name], "id"))
            if not (name := _find(columns, ["id", "ids", id_column or "id", *known])):
                raise InputError(
                    f"{path} has no `id`, only {listing(columns) or 'other files'}. Add each "
                    "row's id, or save the rows in manifest order as an .npy."
                )
            ids = _as_names(path, name, columns.pop(name)())
            if name := _find(columns, ["split"]):
                splits = [*map(split_name, _as_names(path, name, columns.pop(name)()))]
        names = list(chosen or _choose(path, columns, manifest_columns))
        if absent := [name for name in names if name not in columns]:
            raise InputError(f"--columns: {path} has no {absent[0]!r}, only {listing(columns)}.")
        takes_scalars = bool(chosen) or path.suffix.lower() in PARQUET
        parts = [_as_matrix(path, name, columns[name](), ids, takes_scalars) for name in names]
    if ids and splits is not None and len(splits) != len(ids):
        raise InputError(f"{path} has {len(ids)} ids, and `split` has {len(splits)} rows.")
    return Vectors(np.hstack(parts), names, ids, splits)


def _columns(path: Path, file: IO[bytes]) -> Columns:
    if path.suffix.lower() == ".npy":
        return {EMBEDDING: partial(read_npy, path)}
    if path.suffix.lower() == ".npz":
        archive = zipfile.ZipFile(file)
        return {  # `read_npy` needs no more of a Path than a member has.
            name.removesuffix(".npy"): partial(read_npy, cast(Path, zipfile.Path(archive, name)))
            for name in archive.namelist()
            if name.endswith(".npy")
        }
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    def read(name: str) -> NDArray[Any]:
        """Lists give an array of arrays. A null is NaN among numbers, and else None."""
        column = parquet.read([name]).column(name).combine_chunks()
        if isinstance(column, pa.ExtensionArray):  # Such as Arrow's tensors.
            column = column.storage
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        return np.asarray(column.to_numpy(zero_copy_only=False))

    parquet = ParquetFile(file)
    return {name: partial(read, name) for name in parquet.schema_arrow.names}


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


def _find(columns: Columns, names: Sequence[str]) -> str | None:
    return next((own for name in names for own in columns if fold(own) == fold(name)), None)


def _choose(path: Path, columns: Columns, manifest_columns: Collection[str]) -> list[str]:
    if name := _find(columns, [EMBEDDING]):
        return [name]
    is_parquet = path.suffix.lower() in PARQUET
    if not is_parquet and all(map(EXPORTED.fullmatch, columns)):
        # An export also has counts, sizes, texts, and sequences that are padded with zeros.
        arrays = {n: read() for n, read in columns.items() if f"{n}.length" not in columns}
        if vectors := [n for n, a in arrays.items() if a.ndim == 2 and a.dtype.kind == "f"]:
            return vectors
    taken = {*map(fold, manifest_columns)}
    named = [name for name in columns if not ROW_NUMBERS.fullmatch(name)]
    free = [name for name in named if fold(name) not in taken and not count_known_names([name], {})]
    lists = [name for name in free if _holds_lists(columns[name]())]
    numbers = [name for name in named if is_parquet and columns[name]().dtype.kind in NUMBERS]
    if len(lists) <= 1 and (found := lists or [name for name in numbers if name in free]):
        if others := [name for name in numbers if name not in found]:
            log.warning("%s: not read as features: %s. See --columns.", path, listing(others))
        return found
    raise InputError(
        f"{path} has no `{EMBEDDING}`, and it is not clear what holds the features. Beside the "
        f"ids it has {listing(columns) or 'nothing'}. Name one or more with --columns."
    )


def _holds_lists(array: NDArray[Any]) -> bool:
    if array.dtype.hasobject and array.ndim == 1:
        return any(isinstance(cell, list | tuple | np.ndarray) for cell in array)
    return array.ndim > 1


def _as_names(path: Path, name: str, array: NDArray[Any]) -> list[str]:
    if array.ndim != 1 or not array.size:
        raise InputError(f"{path}: `{name}` has the shape {array.shape}. Give one for each row.")
    names = []
    for number, cell in enumerate(array.tolist(), 1):
        if isinstance(cell, bytes):
            cell = cell.decode(errors="replace")
        elif isinstance(cell, float) and cell.is_integer():
            cell = int(cell)
        if not isinstance(cell, str | int | float) or cell != cell or cell == "":
            raise InputError(f"{path}: row {number} has no `{name}`. Give a string or a number.")
        names.append(normalise_text(str(cell)))
    return names


def _as_matrix(
    path: Path, name: str, array: NDArray[Any], ids: list[str] | None, takes_scalars: bool
) -> NDArray[np.float32]:
    place = f"{path}: `{name}`" if ids else str(path)
    if ids and array.ndim and len(array) != len(ids):
        raise InputError(
            f"{place} has the shape {array.shape}, for {len(ids)} ids. Give a row for each id."
        )
    if array.dtype.hasobject and array.ndim and array.size:
        array = _stack(place, array, ids)
    if array.dtype.kind not in NUMBERS:
        held = {"O": "Python objects", "U": "text", "S": "text"}.get(array.dtype.kind, array.dtype)
        raise InputError(f"{place} holds {held}. Save an array of numbers, of (memes, width).")
    if array.ndim == 1 and takes_scalars:
        array = array[:, None]
    if array.ndim != 2 or not array.size:
        advice = {1: " For one number a meme, save values[:, None].", 3: " Pool each meme's rows."}
        raise InputError(
            f"{place} has the shape {array.shape}, and must be (memes, width)."
            f"{advice.get(array.ndim, '')}"
        )
    with np.errstate(over="ignore", invalid="ignore"):  # The result is refused as not finite.
        return np.asarray(array, np.float32)


def _stack(place: str, cells: NDArray[Any], ids: list[str] | None) -> NDArray[Any]:
    """Stack an object array whose cells are lists or arrays."""
    rows: list[NDArray[Any]] = []
    for number, cell in enumerate(cells.tolist()):
        whose = f"the id {ids[number]}" if ids else f"row {number + 1}"
        try:
            row = np.asarray(cell)
        except ValueError:  # Lists within it differ in length.
            row = np.asarray(None)
        if row.dtype.kind not in NUMBERS:
            held = "no value" if cell is None else "something other than a list of numbers"
            raise InputError(f"{place} has {held} for {whose}. Mend that row, or remove it.")
        if rows and row.shape != rows[0].shape:
            raise InputError(
                f"{place} has the shape {row.shape} for {whose}, and {rows[0].shape} in its first "
                "row. Give every meme a vector of one width."
            )
        rows.append(row)
    return np.stack(rows)
