"""Streaming the two formats of precomputed regions: mmf's `.npy` pairs and bottom-up TSV."""

import binascii
import codecs
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from memefuse.features.regions import Regions
from memefuse.features.unpickle import read_npy
from memefuse.pipeline.errors import InputError

MAX_BYTES = 64 * 2**20  # Of one picture's line or file. 100 regions of 2,048 take about 1 MB.
TSV_FIELDS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
INFO = "_info"
UNKNOWN = -1  # For a class or a score that the file does not give.
TOO_LARGE = f"it is larger than {MAX_BYTES // 2**20} MB"


@dataclass(frozen=True)
class Entry:
    """One picture in a file. It is decoded only if the dataset wants it."""

    id: str | None  # None where the damage hides whose it is.
    place: str
    read: Callable[[], Regions]  # Raises ValueError if it is damaged.


def read_entries(paths: Sequence[Path]) -> Iterator[Entry]:
    """The entries of files, and of the `.npy` and `.tsv` files in folders."""
    files = dict.fromkeys(file for path in paths for file in _find_files(path))
    return itertools.chain.from_iterable(
        _mmf_entries(file) if file.suffix == ".npy" else _tsv_entries(file) for file in files
    )


def _find_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"no file or folder {path}.")
    files = [path]
    if path.is_dir():
        files = [
            file
            for file in sorted(path.rglob("*"))
            # bottom-up-attention names its parts `NAME.tsv.0` and so on.
            if (file.suffix == ".npy" or ".tsv" in file.suffixes)
            and not file.name.startswith(".")
            and file.is_file()
        ]
        if not files:
            raise InputError(f"{path} holds no .npy or .tsv file.")
    return [
        file.with_stem(file.stem.removesuffix(INFO) or INFO) if file.suffix == ".npy" else file
        for file in files
    ]


def _tsv_entries(path: Path) -> Iterator[Entry]:
    with path.open("rb") as file:
        for number, line in enumerate(_lines(file), start=1):
            cells = line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")
            fields = [cell.strip(b' "') for cell in cells]
            name = fields[0].decode(errors="replace")
            if any(fields) and name != TSV_FIELDS[0]:
                is_whole = len(fields) >= 4 and len(line) <= MAX_BYTES
                read = partial(_read_tsv, fields, len(line))
                yield Entry(name if is_whole else None, f"{path}, line {number}", read)


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Each line, cut to just past the limit."""
    while line := (rest := file.readline(MAX_BYTES + 1)):
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(MAX_BYTES)
        yield line


def _read_tsv(fields: list[bytes], length: int) -> Regions:
    if length > MAX_BYTES:
        raise ValueError(TOO_LARGE)
    if fields[3:] == [b"0"]:  # With no boxes, the last two fields are empty.
        fields = [*fields, b"", b""]
    if len(fields) != len(TSV_FIELDS):
        raise ValueError(f"it has {len(fields)} fields, and not {', '.join(TSV_FIELDS)}")
    width, height, count = (_whole(TSV_FIELDS[index], fields[index]) for index in (1, 2, 3))
    boxes, features = _floats("boxes", fields[4]), _floats("features", fields[5])
    if len(boxes) != 4 * count or (len(features) % count if count else len(features)):
        raise ValueError(f"its boxes or features do not make {count} rows")
    features = features.reshape(count, len(features) // max(count, 1))
    unknown = np.full(count, UNKNOWN)
    return _checked(Regions(features, boxes.reshape(count, 4), unknown, unknown, (width, height)))


def _floats(name: str, field: bytes) -> NDArray[np.float32]:
    if field.startswith(b"b'"):  # The original script, run in Python 3, writes b'...'.
        field = field[2:].removesuffix(b"'")
    try:
        return np.frombuffer(binascii.a2b_base64(field, strict_mode=True), "<f4")
    except ValueError:
        raise ValueError(f"its {name} are not base64 of float32, or are cut short") from None


def _mmf_entries(path: Path) -> Iterator[Entry]:
    yield Entry(path.stem, str(path), partial(_read_mmf, path))


@np.errstate(over="ignore", invalid="ignore")  # What overflows is then refused as not finite.
def _read_mmf(path: Path) -> Regions:
    try:
        features = _read_npy(path)
        info = _read_npy(path.with_stem(path.stem + INFO)).item()
        if not isinstance(info, dict):
            raise ValueError(f"its {INFO}.npy holds no dictionary")
        boxes = np.asarray(info["bbox"], np.float32)
        count = _whole("num_boxes", info.get("num_boxes", len(boxes)))
        if features.ndim != 2 or count > min(len(features), len(boxes)):
            raise ValueError(f"its features {features.shape} or boxes lack {count} rows")
        width, height = (_whole(name, info[name]) for name in ("image_width", "image_height"))
        classes, scores = _mmf_labels(info, len(boxes))
        regions = Regions(
            features[:count].astype(np.float32),
            boxes[:count] if len(boxes) else np.empty((0, 4)),
            classes[:count],
            scores[:count],
            (width, height),
        )
        return _checked(regions)
    except KeyError as error:
        raise ValueError(f"its {INFO}.npy has no {error}") from None
    except OSError as error:
        raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
    except (TypeError, IndexError, OverflowError) as error:
        raise ValueError(f"it is not in mmf's layout: {error}") from None


def _mmf_labels(info: dict[str, Any], rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each box's class, and that class's probability."""
    objects, chances = (np.asarray(info.get(name), np.float32) for name in ("objects", "cls_prob"))
    # One common form of mmf's script drops the first box's class, and so shifts all the others.
    if objects.shape != (rows,):
        has_chances = chances.ndim == 2 and len(chances) == rows
        objects = chances.argmax(1) if has_chances else np.full(rows, UNKNOWN)
    classes = objects.astype(np.int32)
    if chances.shape[:1] != (rows,):
        return classes, np.full(rows, UNKNOWN)
    return classes, chances[np.arange(rows), classes] if chances.ndim == 2 else chances


def _read_npy(path: Path) -> NDArray[Any]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(TOO_LARGE)
    return read_npy(path)


def _whole(name: str, value: Any) -> int:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = -1.0
    if not (0 <= number < 2**31 and number.is_integer()):
        raise ValueError(f"its {name} is not a whole number")
    return int(number)


def _checked(regions: Regions) -> Regions:
    if not all(np.isfinite(x).all() for x in (regions.features, regions.boxes, regions.scores)):
        raise ValueError("it holds values that are not finite")
    if min(regions.size) < 1 or (len(regions.boxes) and not regions.features.size):
        raise ValueError("its picture or its features have no size")
    return regions
