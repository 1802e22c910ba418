"""Input past a limit is refused with the limit's name, by a process that may take 2 GB at most."""

import io
import json
import os
import struct
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from memefuse.pipeline import InputError, read_dataset

from helpers import run_python, write_csv, write_jsonl, write_xlsx
from packing import pack_zip

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory"),
]

CAPPED = """
import os, resource
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MALLOC_ARENA_MAX"] = "1"
from memefuse.pipeline.cli import main
main()
"""
SHEET = "xl/worksheets/sheet1.xml"


def hollow(name, size):
    Path(name).touch()
    os.truncate(name, size)
    return name


def written(name, text):
    Path(name).write_text(text)
    return name


def workbook(rows, change=lambda name, xml: [xml]):
    """`change` gives each part's new content, in pieces."""
    with (
        zipfile.ZipFile(write_xlsx(Path("plain.xlsx"), Memes=rows)) as plain,
        zipfile.ZipFile("m.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
    ):
        for name in plain.namelist():
            with book.open(name, "w") as part:
                part.writelines(change(name, plain.read(name)))
    return "m.xlsx"


def padded():
    return workbook([["text"], ["hi"]], lambda n, xml: [xml, *[b" " * 2**20] * 300 * (n == SHEET)])


def understated():
    data = Path(padded()).read_bytes()
    size = struct.pack("<I", zipfile.ZipFile("m.xlsx").getinfo(SHEET).file_size)
    Path("m.xlsx").write_bytes(data.replace(size, struct.pack("<I", 999)))
    return "m.xlsx"


def repeated():
    cell = b'<row r="%d"><c r="A%d" t="s"><v>0</v></c></row>'
    rows = b"<sheetData>" + b"".join(cell % (n, n) for n in range(3, 99_999))
    name = workbook([["text"]], lambda _, xml: [xml.replace(b"<sheetData>", rows)])
    with zipfile.ZipFile(name, "a") as book:
        book.writestr("xl/sharedStrings2.xml", f"<sst><si><t>{'a' * 30_000}</t></si></sst>")
    return name


def far_corner():
    return workbook([["text"], ["hi"]], lambda _, xml: [xml.replace(b'"A2"', b'"XFD1048576"')])


def far_corner_by_count():
    cells = b"<c/>" * 9000 + b"<c><v>1</v></c>"
    rows = b"<row/>" * 9000 + b"<row>" + cells + b"</row></sheetData>"
    return workbook([["text"]], lambda _, xml: [xml.replace(b"</sheetData>", rows)])


def many_rows():
    parquet.write_table(pyarrow.table({"text": pyarrow.nulls(19_000_000)}), "m.parquet")
    return "m.parquet"


def one_value_for_every_row():
    texts = pyarrow.DictionaryArray.from_arrays([0] * 100_000, ["a" * 100_000])
    parquet.write_table(pyarrow.table({"text": texts}), "m.parquet", store_schema=False)
    return "m.parquet"


def nested(depth):
    return f'{{"text": "a", "more": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'


def zip_bomb(name, method=zipfile.ZIP_DEFLATED, stated=None):
    """A member of 300 MB, which says that it has `stated` bytes."""
    with zipfile.ZipFile("m.zip", "w", method, compresslevel=1) as archive:
        with archive.open(name, "w") as member:
            member.writelines([b"a" * 2**20] * 300)
        archive.filelist[0].file_size = stated or archive.filelist[0].file_size
        archive.writestr("1.jpg", b"")
    return "m.zip"


def crowded_zip():
    data = Path(pack_zip("m.zip", {"a": b""})).read_bytes()
    start, end = data.index(b"PK\x01\x02"), data.index(b"PK\x05\x06")
    directory = data[start:end] * 1_000_001  # Its last record still says that there is one.
    last = data[end : end + 12] + struct.pack("<I", len(directory)) + data[end + 16 :]
    Path("m.zip").write_bytes(data[:start] + directory + last)
    return "m.zip"


def crowded_tar():
    with Path("m.tar").open("wb") as file:
        file.writelines([tarfile.TarInfo("a").tobuf() * 1000] * 1001)
    return "m.tar"


def long_tar_header():
    header = tarfile.TarInfo("a")
    header.type, header.size = tarfile.XHDTYPE, 2**32
    Path("m.tar").write_bytes(header.tobuf(tarfile.USTAR_FORMAT))
    os.truncate("m.tar", 2**33)
    return "m.tar"


MANIFESTS = {
    "m.csv unpacks to over 256 MB": lambda: zip_bomb("m.csv"),
    "m.csv: its bytes in the zip are damaged": lambda: zip_bomb("m.csv", stated=100),
    "csv: its bytes in the zip are damaged": lambda: zip_bomb("m.csv", zipfile.ZIP_BZIP2, 100),
    "1.txt: a file beside a picture may have 16 MB": lambda: zip_bomb("1.txt"),
    "m.zip has over 1,000,000 members": crowded_zip,
    "m.tar has over 1,000,000 members": crowded_tar,
    "m.tar lists over 256 MB of names": long_tar_header,
    "has folders over 64 deep": lambda: pack_zip("m.zip", {"a/" * 5000 + "1.jpg": b""}),
    "larger than 1024 MB": lambda: hollow("m.csv", 2**33),
    "larger than 256 MB": lambda: hollow("m.json", 2**29),
    "line 1: longer than 16 MB": lambda: hollow("m.jsonl", 2**26),
    "line 2: a text of over 131,072": lambda: written("m.csv", "text\n" + "a" * 2**21),
    "line 1: a text of over 131,072": lambda: written("m.jsonl", json.dumps({"text": "a" * 2**21})),
    "line 1: not valid JSON (nested over 100 deep)": lambda: written("m.jsonl", nested(101)),
    "m.json: not valid JSON (nested over 100 deep)": lambda: written("m.json", "[" * 10**6),
    "m.xlsx unpacks to over 256 MB": padded,
    "xlsx unpacks to over 256 MB": repeated,
    "not a readable workbook": understated,
    "spans over 20,000,000 cells": far_corner,
    "reaches row 9002 and column 9001": far_corner_by_count,
    "has over 2,000,000 rows": many_rows,
    "m.parquet unpacks to over 256 MB": one_value_for_every_row,
}


@pytest.mark.parametrize("message", MANIFESTS)
def test_a_manifest_past_a_limit(message):
    assert message in run_python(CAPPED, "inspect", MANIFESTS[message]()).error


def test_a_manifest_at_the_limits_is_read():
    assert read_dataset(written("m.jsonl", nested(100))).memes[0].text == "a"
    for write, rows in (
        (write_csv, [["text"], ["a" * 2**17]]),
        (write_jsonl, [{"text": "a" * 2**17}]),
    ):
        name = "m.csv" if write is write_csv else "m.jsonl"
        assert len(read_dataset(write(Path(name), rows)).memes[0].text) == 2**17


def test_a_pipe_is_not_waited_for():
    os.mkfifo("m.csv")
    for path in ("m.csv", "."):
        with pytest.raises(InputError, match="not a regular file"):
            read_dataset(path)


def test_pictures_past_a_limit_fail_alone():
    def claim(name, width, height):
        Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "PNG")
        data = file.getvalue()
        header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
        Path(name).write_bytes(
            data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
        )
        return name

    Image.new("RGBA", (8000, 8000)).save("largest.png", compress_level=1)
    names = [claim("a.png", 60_000, 60_000), claim("b.png", 10_000, 10_000)]
    names += [claim("c.png", 1, 60_000_000), hollow("d.jpg", 2**32), "largest.png"]
    result = run_python(
        CAPPED, "inspect", write_csv(Path("m.csv"), zip(["image", *names])), "--json"
    )
    assert [problem["detail"] for problem in result.json["problems"]] == [
        *["the image has more than 64 million pixels"] * 2,
        "the image has a side of more than 1,000,000 pixels",
        "the image file is larger than 256 MB",
    ]
    assert "Warning" not in result.err
