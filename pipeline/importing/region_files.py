"""Reading region features: bottom-up-attention's and LXMERT's TSV, and mmf's `.npy` and LMDB.

Every format is parsed into mmf's record of one picture, which `_as_regions` then checks.
"""

import binascii
import codecs
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from memefuse.features.regions.base import Regions
from memefuse.features.unpickle import read_npy, unpickle
from memefuse.pipeline.data.media.decoders import run_in_worker
from memefuse.pipeline.errors import InputError

MAX_BYTES = 64 * 2**20  # Of one picture's line, file or record. 100 regions take about 1 MB.
TOO_LARGE = f"it is larger than {MAX_BYTES // 2**20} MB"
UNKNOWN = -1  # For a class or a score that the file does not give.
INFO = "_info"  # mmf writes `STEM.npy` with the features, and `STEM_info.npy` with the rest.
LMDB_FILE = "data.mdb"  # In an LMDB's folder. A single-file LMDB has the same format.
LMDB_MAGIC = (0xBEEFC0DE).to_bytes(4, "little")
LMDB_HEADER_BYTES = 2 * 4096


class Entry(NamedTuple):
    """One picture's regions in a file. They are decoded only if the dataset has the picture."""

    id: str | None  # None if the entry is too damaged to tell. It is then always reported.
    place: str
    read: Callable[[], Regions]  # Raises ValueError if it is damaged.


def read_entries(paths: Sequence[Path]) -> Iterator[Entry]:
    """The entries of files, and of the `.npy`, `.tsv` and LMDB files in folders."""
    files = dict.fromkeys(file for path in paths for file in _find_files(path))
    return (entry for file in files for entry in _file_entries(file))


def _find_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"no file or folder {path}.")
    files = [path]
    if path.is_dir():
        # An LMDB is large, so its folder is often a link, which rglob does not enter.
        found = (each / LMDB_FILE if each.is_dir() else each for each in sorted(path.rglob("*")))
        files = [file for file in found if _holds_regions(file)]
        if not files:
            raise InputError(f"{path} holds no .npy or .tsv file, and no LMDB.")
    return [
        file.with_stem(file.stem.removesuffix(INFO) or INFO) if file.suffix == ".npy" else file
        for file in files
    ]


def _holds_regions(file: Path) -> bool:
    # bottom-up-attention names its parts `NAME.tsv.0` and so on.
    is_known = file.suffix in (".npy", ".lmdb") or ".tsv" in file.suffixes or file.name == LMDB_FILE
    return is_known and not file.name.startswith(".") and file.is_file()


def _file_entries(path: Path) -> Iterator[Entry]:
    if path.suffix == ".npy":
        yield Entry(path.stem, str(path), partial(_read_npy_pair, path))
        return
    with path.open("rb") as file:
        # A peek, since reading from a pipe would use up the start of its TSV.
        is_lmdb = path.name == LMDB_FILE or path.suffix == ".lmdb" or LMDB_MAGIC in file.peek()[:32]
        yield from _lmdb_entries(path) if is_lmdb else _tsv_entries(path, file)


def _fail(reason: str) -> NoReturn:
    raise ValueError(reason)


def _tsv_entries(path: Path, file: io.BufferedReader) -> Iterator[Entry]:
    """Each line is a picture, with its arrays in base64."""
    for number, line in enumerate(iter(partial(file.readline, MAX_BYTES + 1), b""), start=1):
        place = f"{path}, line {number}"
        if len(line) > MAX_BYTES:
            while line and not line.endswith(b"\n"):
                line = file.readline(MAX_BYTES)
            yield Entry(None, place, partial(_fail, TOO_LARGE))
            continue
        cells = line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")
        fields = [cell.strip(b' "') for cell in cells]
        name = fields[0].decode(errors="replace")
        if any(fields) and name not in ("image_id", "img_id"):  # Someone has added a header.
            yield Entry(name if len(fields) >= 4 else None, place, partial(_read_line, fields))


def _read_line(fields: list[bytes]) -> Regions:
    # With no boxes the last two fields are empty, and were stripped with the line's end.
    match [*fields, b"", b""] if fields[-1] == b"0" else fields:
        case [_, width, height, stated, boxes, features]:
            count = _whole_number("num_boxes", stated)
            record = _decode_boxes(boxes, features, [count])
        case [_, height, width, classes, scores, _, _, stated, boxes, features]:
            count = _whole_number("num_boxes", stated)
            # A rare row has one box more than it says. Vilio's own loader keeps that box.
            record = _decode_boxes(boxes, features, [count, count + 1])
            record |= _decode_labels(classes, scores, count, len(record["bbox"]))
        case _:
            _fail(
                f"it has {len(fields)} fields, where bottom-up-attention writes 6 and LXMERT "
                "writes 10"
            )
    return _as_regions({**record, "image_width": width, "image_height": height}, "the line")


def _decode_boxes(boxes: bytes, features: bytes, counts: Sequence[int]) -> dict[str, NDArray[Any]]:
    """The features (count, width) and the boxes (count, 4), for one of the allowed `counts`."""
    corners, values = _decode("boxes", boxes, "<f4"), _decode("features", features, "<f4")
    count = len(corners) // 4 if len(corners) // 4 in counts else counts[0]
    width = len(values) // max(count, 1)
    if (len(corners), len(values)) != (count * 4, count * width):
        # Vilio drops a box of no area and keeps its features, which shifts the rows after it.
        if count and len(corners) == count * 4 and len(values) % (count + 1) == 0:
            raise ValueError(f"it has features for {count + 1} boxes, and only {count} boxes")
        raise ValueError(f"its boxes or features do not make {count} rows")
    return {"features": values.reshape(count, width), "bbox": corners.reshape(count, 4)}


def _decode_labels(ids: bytes, confs: bytes, stated: int, count: int) -> dict[str, NDArray[Any]]:
    classes, scores = _decode("objects_id", ids, "<i8"), _decode("objects_conf", confs, "<f4")
    if {len(classes), len(scores)} - {stated, count}:
        raise ValueError(f"its objects_id or objects_conf do not make {count} rows")
    if (classes != classes.astype(np.int32)).any():
        raise ValueError("its objects_id are too large to be classes")
    return {"objects": classes, "cls_prob": scores}


def _decode(name: str, field: bytes, dtype: str) -> NDArray[Any]:
    if field.startswith(b"b'"):  # The original scripts, run in Python 3, write b'...'.
        field = field[2:].removesuffix(b"'")
    try:
        return np.frombuffer(binascii.a2b_base64(field, strict_mode=True), dtype)
    except ValueError:
        raise ValueError(
            f"its {name} are not base64 of {np.dtype(dtype).name}, or are cut short"
        ) from None


def _read_npy_pair(path: Path) -> Regions:
    features, boxed = _read_array(path), _read_array(path.with_stem(path.stem + INFO))
    if boxed.size != 1 or not isinstance(info := boxed.item(), dict):
        raise ValueError(f"its {INFO}.npy holds no dictionary")
    return _as_regions({**info, "features": features}, f"its {INFO}.npy")


def _read_array(path: Path) -> NDArray[Any]:
    try:
        return read_npy(path) if path.stat().st_size <= MAX_BYTES else _fail(TOO_LARGE)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (TypeError, OverflowError) as error:
        raise ValueError(f"it is not in mmf's layout: {error}") from None


def _lmdb_entries(path: Path) -> Iterator[Entry]:
    """mmf keeps a pickled list under `keys`, and a pickled record under each of those."""
    if not find_spec("lmdb"):
        raise InputError(
            f"{path} is an LMDB, which needs the extra memefuse[lmdb]. Run: pip install lmdb"
        )
    try:
        keys = _lmdb_value(path, b"keys")
        # Python 2's bytes come back as strings.
        if not isinstance(keys, list) or not all(isinstance(key, bytes | str) for key in keys):
            raise ValueError("its record 'keys' is not a list of keys, as mmf's is")
        if not keys:
            raise ValueError("its list of keys is empty")
    except ValueError as error:
        yield Entry(None, str(path), partial(_fail, str(error)))
        return
    for key in (each.encode() if isinstance(each, str) else each for each in keys):
        name = key.decode(errors="replace")
        yield Entry(name, f"{path}, key {name}", partial(_read_lmdb_record, path, key))


def _read_lmdb_record(path: Path, key: bytes) -> Regions:
    if not isinstance(record := _lmdb_value(path, key), dict):
        raise ValueError("its record is not a dictionary")
    return _as_regions(record, "its record")


def _lmdb_value(path: Path, key: bytes) -> Any:
    """It is read in a worker, since the library trusts its file and may crash on it."""
    [found] = run_in_worker(partial(_look_up, path.absolute()), [key])
    if not isinstance(found, bytes):
        raise ValueError(found if isinstance(found, str) else f"the LMDB may be damaged: {found}")
    return unpickle(io.BytesIO(found))


def _look_up(path: Path, key: bytes) -> bytes | str:
    """A value, or why there is none. The file is reopened, since mapped pages stay resident."""
    import lmdb

    if (size := path.stat().st_size) < LMDB_HEADER_BYTES:
        return f"it is cut short, at {size:,} bytes. Copy it again"
    try:  # Without a lock, nothing is written beside the file.
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as database:
            if size < (needed := (database.info()["last_pgno"] + 1) * database.stat()["psize"]):
                return f"it is cut short, at {size:,} of {needed:,} bytes. Copy it again"
            with database.begin(buffers=True) as transaction:
                if (value := transaction.get(key)) is None:
                    return f"the LMDB has no record {key.decode(errors='replace')!r}"
                return bytes(value) if len(value) <= MAX_BYTES else TOO_LARGE
    except lmdb.Error as error:
        return f"it cannot be read as an LMDB: {str(error).removeprefix(f'{path}: ')}"


@np.errstate(over="ignore", invalid="ignore")  # What overflows is then refused as not finite.
def _as_regions(record: Mapping[str, Any], holder: str) -> Regions:
    """Check a record, and drop its rows past `num_boxes`. `holder` names it in messages."""
    # mmf's converter to LMDB writes None for whatever a picture's files lacked.
    record = {name: value for name, value in record.items() if value is not None}
    try:
        features, boxes = (np.asarray(record[name], np.float32) for name in ("features", "bbox"))
        width, height = (_whole_number(n, record[n]) for n in ("image_width", "image_height"))
        count = _whole_number("num_boxes", record.get("num_boxes", len(boxes)))
        if features.ndim != 2 or count > min(len(features), len(boxes)):
            raise ValueError(f"its features {features.shape} or boxes lack {count} rows")
        classes, scores = _labels(record, len(boxes))
        boxes = boxes[:count] if len(boxes) else np.empty((0, 4), np.float32)
        regions = Regions(features[:count], boxes, classes[:count], scores[:count], (width, height))
    except KeyError as error:
        raise ValueError(f"{holder} has no {error}") from None
    except (TypeError, IndexError, OverflowError) as error:
        raise ValueError(f"it is not in mmf's layout: {error}") from None
    if not all(np.isfinite(x).all() for x in (regions.features, boxes, regions.scores)):
        raise ValueError("it holds values that are not finite")
    if min(width, height) < 1 or (count and not regions.features.size):
        raise ValueError("its picture or its features have no size")
    return regions


def _labels(record: Mapping[str, Any], rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each box's class, and that class's probability."""
    objects = np.asarray(record.get("objects"), np.float64)
    chances = np.asarray(record.get("cls_prob"), np.float32)
    # If a row is lacking, as one form of mmf's script has it, nothing tells which box has no class.
    if objects.shape != (rows,):
        has_chances = chances.ndim == 2 and len(chances) == rows
        objects = chances.argmax(1) if has_chances else np.full(rows, UNKNOWN)
    classes = objects.astype(np.int32)
    if chances.shape[:1] != (rows,):
        return classes, np.full(rows, UNKNOWN)
    return classes, chances[np.arange(rows), classes] if chances.ndim == 2 else chances


def _whole_number(name: str, value: Any) -> int:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = -1.0
    if not (0 <= number < 2**31 and number.is_integer()):
        raise ValueError(f"its {name} is not a whole number")
    return int(number)
