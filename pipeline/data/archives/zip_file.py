"""Listing a zip file. Members keep their offsets, so workers need not read its directory."""

import bz2
import errno
import io
import lzma
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from memefuse.pipeline.data.archives.limits import ArchiveError, check_members
from memefuse.pipeline.data.formats.limits import LARGEST_DOCUMENT, MB
from memefuse.pipeline.data.media.source import MAX_BYTES, Packed

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and the extra field.
_DIRECTORY_ENTRY = b"PK\x01\x02"
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class ZipMember(Packed):
    container: Path

    def __init__(self, archive: Path, name: str, entry: zipfile.ZipInfo) -> None:
        super().__init__(archive, f"{archive}/{name}", name.rpartition("/")[2], entry.file_size)
        self.offset, self.packed_size = entry.header_offset, entry.compress_size
        self.method, self.checksum = entry.compress_type, entry.CRC

    def read_bytes(self) -> bytes:
        with suppress(zlib.error, lzma.LZMAError, struct.error, ValueError, OverflowError):
            with self.container.open("rb") as file:
                file.seek(self.offset)
                file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
                data = self._unpack(file.read(min(self.packed_size, MAX_BYTES + MB)))
            if len(data) == self.size and zlib.crc32(data) == self.checksum:
                return data
        raise OSError(errno.EIO, "its bytes in the zip are damaged")

    def _unpack(self, packed: bytes) -> bytes:
        """Decompress no further than the stated size. zipfile enforces that only for deflate."""
        most = min(self.size, MAX_BYTES) + 1
        match self.method:
            case zipfile.ZIP_DEFLATED:
                return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, most)
            case zipfile.ZIP_BZIP2:
                with suppress(OSError):
                    return bz2.BZ2Decompressor().decompress(packed, most)
            case zipfile.ZIP_LZMA:  # A .lzma header is the same five bytes, and then a size.
                alone = packed[4:9] + b"\xff" * 8 + packed[9:]
                return lzma.LZMADecompressor(lzma.FORMAT_ALONE, 2 * MAX_BYTES).decompress(
                    alone, most
                )
        return packed


class _LimitedFile(io.FileIO):
    """Checks the limits on the central directory before zipfile builds its entries.

    This works because zipfile reads the directory in one call.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > LARGEST_DOCUMENT:
            raise ArchiveError(
                f"{self.name} lists over {LARGEST_DOCUMENT // MB} MB of names, which is the limit. "
                "Divide it into several archives."
            )
        data = super().read(size)
        check_members(self.name, data.count(_DIRECTORY_ENTRY))
        return data


def list_members(path: Path) -> Iterator[tuple[str, Packed | str]]:
    """Yield the members sorted by name, as a folder's files are."""
    try:
        with _LimitedFile(path) as file, zipfile.ZipFile(file) as archive:
            entries = {_name(entry): entry for entry in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        raise ArchiveError(
            f"{path} is not a readable zip ({error}). If it was cut short, fetch it again."
        ) from error
    for name in sorted(entries, key=lambda name: name.split("/")):
        entry = entries[name]
        if entry.flag_bits & _ENCRYPTED:
            raise ArchiveError(f"{path} needs a password. Unpack it, and give the folder.")
        if entry.compress_type not in _METHODS:
            raise ArchiveError(
                f"{path} holds {name} in compression method {entry.compress_type}, which cannot be "
                "read. Unpack it, and give the folder."
            )
        if not name.endswith("/"):
            member = ZipMember(path, name, entry)
            is_link = stat.S_ISLNK(entry.external_attr >> 16 & 0xFFFF) and member.size < 4096
            yield name, member.read_bytes().decode(errors="replace") if is_link else member


def _name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:  # macOS and Info-ZIP write UTF-8 without the flag.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")  # PowerShell's separator.
