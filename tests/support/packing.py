"""The same few memes, packed in each container."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import pyarrow
from pyarrow import parquet

from memefuse.pipeline import read_dataset

from helpers import picture

TEXTS = ["monday again", "who ate my lunch", "আজ বৃষ্টি হবে", "tea solves it"]


def png(seed):
    picture(seed, (8, 8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


MEMES = [(png(number), text, number % 2) for number, text in enumerate(TEXTS)]


def content(data, **flags):
    """Each meme's picture, text and label."""
    memes = read_dataset(data, **flags).memes
    return [(meme.image and meme.image.read_bytes(), meme.text, meme.label) for meme in memes]


def manifest(names):
    rows = (
        f'{name},"{text}",{label}\n' for name, (_, text, label) in zip(names, MEMES, strict=True)
    )
    return "image,text,label\n" + "".join(rows)


def as_bytes(value):
    if isinstance(value, dict | list):
        value = json.dumps(value)
    return value if isinstance(value, bytes) else str(value).encode()


def pack_loose(folder, files):
    for name, value in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(as_bytes(value))
    return Path(folder)


def pack_zip(path, files, method=zipfile.ZIP_DEFLATED):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, value in files.items():
            archive.writestr(name, as_bytes(value))
    return Path(path)


def pack_tar(path, files, mode="w"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, value in files.items():
            member, data = tarfile.TarInfo(name), as_bytes(value)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return Path(path)


def pack_parquet(path, rows, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(rows), path, **options)
    return Path(path)


def pack_saved(folder, rows, features=None, **options):
    """One split of `save_to_disk`, in one shard."""
    name, table = "data-00000-of-00001.arrow", pyarrow.Table.from_pylist(rows)
    state = {"_data_files": [{"filename": name}]}
    pack_loose(folder, {"state.json": state, "dataset_info.json": {"features": features or {}}})
    options = pyarrow.ipc.IpcWriteOptions(**options)
    with pyarrow.ipc.new_stream(str(Path(folder, name)), table.schema, options=options) as stream:
        stream.write_table(table, max_chunksize=3)
    return Path(folder)


def hub_rows(memes=MEMES):
    return [{"image": {"bytes": p, "path": None}, "text": t, "label": y} for p, t, y in memes]


def files_of(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def damage(path, changes):
    data = bytearray(Path(path).read_bytes())
    for place, value in changes:
        data[int(place * (len(data) - 1))] = value
    Path(path).write_bytes(data)
