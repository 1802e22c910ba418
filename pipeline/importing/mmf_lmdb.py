"""Reading mmf's LMDB: a pickled list under `keys`, and a pickled record under each of those."""

import io
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from memefuse.features.regions import Regions
from memefuse.features.unpickle import unpickle
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.importing.entry import MAX_BYTES, Entry, damaged
from memefuse.pipeline.importing.lmdb_process import LmdbReader
from memefuse.pipeline.importing.mmf import read_record

DATA = "data.mdb"  # The file in an LMDB folder. A single-file LMDB has the same format.
MAGIC = (0xBEEFC0DE).to_bytes(4, "little")


def is_named_lmdb(file: Path) -> bool:
    return file.name == DATA or file.suffix == ".lmdb"


def starts_as_lmdb(file: Path) -> bool:
    if not file.is_file():  # Looking into a pipe would use up the start of its TSV.
        return False
    with file.open("rb") as opened:
        return MAGIC in opened.read(32)


def read_entries(file: Path) -> Iterator[Entry]:
    if not find_spec("lmdb"):
        raise InputError(
            f"{file} is an LMDB, which needs the extra memefuse[lmdb]. Run: pip install lmdb"
        )
    with closing(LmdbReader(file, MAX_BYTES)) as reader:
        try:
            keys = _read_keys(reader)
        except ValueError as error:
            yield damaged(str(file), str(error))
            return
        for key in keys:
            name = key.decode(errors="replace")
            yield Entry(name, f"{file}, key {name}", partial(_read_regions, reader, key))


def _read_keys(reader: LmdbReader) -> list[bytes]:
    keys = unpickle(io.BytesIO(reader.get(b"keys")))
    # Python 2's bytes come back as strings.
    if not isinstance(keys, list) or not all(isinstance(key, bytes | str) for key in keys):
        raise ValueError("its record 'keys' is not a list of keys, as mmf's is")
    if not keys:
        raise ValueError("its list of keys is empty")
    return [key.encode() if isinstance(key, str) else key for key in keys]


def _read_regions(reader: LmdbReader, key: bytes) -> Regions:
    if not isinstance(record := unpickle(io.BytesIO(reader.get(key))), dict):
        raise ValueError("its record is not a dictionary")
    return read_record(record, "its record")
