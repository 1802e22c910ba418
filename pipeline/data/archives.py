"""Listing zip and tar files. Members keep their offsets, so workers read them with no listing."""

import bz2
import errno
import io
import logging
import lzma
import posixpath
import stat
import struct
import tarfile
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from memefuse.pipeline.data.formats.limits import LARGEST_DOCUMENT, MB
from memefuse.pipeline.data.media.source import MAX_BYTES, Packed, Span
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

SUFFIXES = (".zip", ".tar")
# These allow no random access, so each picture would cost a pass over the file.
SOLID_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".7z", ".rar")
MOST_MEMBERS, DEEPEST_MEMBER = 1_000_000, 64
LONGEST_CHAIN = 8  # Of links that lead to links.
_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and the extra field.
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
# Each unpacks at most `most` bytes. zipfile has no such bound for bzip2 and LZMA.
_UNPACK: dict[int, Callable[[bytes, int], bytes]] = {
    zipfile.ZIP_STORED: lambda data, most: data,
    zipfile.ZIP_DEFLATED: lambda data, most: zlib.decompressobj(-15).decompress(data, most),
    zipfile.ZIP_BZIP2: lambda data, most: bz2.BZ2Decompressor().decompress(data, most),
    # A .lzma header is the same five bytes, and then a size.
    zipfile.ZIP_LZMA: lambda data, most: lzma.LZMADecompressor(
        lzma.FORMAT_ALONE, 2 * MAX_BYTES
    ).decompress(data[4:9] + b"\xff" * 8 + data[9:], most),
}
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, ValueError, OverflowError)

Members = Iterator[tuple[str, Packed | str]]  # A symbolic link is listed as the path it leads to.


class ArchiveError(InputError):
    """An archive that cannot be listed: it is damaged, encrypted, or over a limit."""


class ZipMember(Packed):
    container: Path

    def __init__(self, archive: Path, name: str, entry: zipfile.ZipInfo) -> None:
        super().__init__(archive, f"{archive}/{name}", name.rpartition("/")[2], entry.file_size)
        # A ZipInfo compares by identity, and two listings must give equal members.
        self.entry = entry.header_offset, entry.compress_type, entry.compress_size, entry.CRC

    def read_bytes(self) -> bytes:
        offset, method, packed_size, checksum = self.entry
        with self.container.open("rb") as file, suppress(*_DAMAGE, OSError):
            file.seek(offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
            packed = file.read(min(packed_size, MAX_BYTES + MB))
            data = _UNPACK[method](packed, min(self.size, MAX_BYTES) + 1)
            if len(data) == self.size and zlib.crc32(data) == checksum:
                return data
        raise OSError(errno.EIO, "its bytes in the zip are damaged")


class _LimitedFile(io.BufferedReader):
    """Checks the limits on a zip's directory or a tar's header, which are read in one call."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > LARGEST_DOCUMENT:
            raise ArchiveError(
                f"{self.name} lists over {LARGEST_DOCUMENT // MB} MB of names, which is the limit. "
                "Divide it into several archives."
            )
        data = super().read(size)
        _check_count(self.name, data.count(b"PK\x01\x02"))  # Each entry of a zip starts so.
        return data


def is_archive_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def stem(name: str) -> str:
    """The name without its archive suffix, if it has one."""
    return name.rpartition(".")[0] if is_archive_name(name) else name


def refuse_solid_archive(path: Path) -> None:
    if path.name.lower().endswith(SOLID_SUFFIXES):
        raise InputError(
            f"{path} is compressed as a whole, so its pictures cannot be read in place. "
            "Unpack it, or save it as a .zip or a plain .tar."
        )


def list_members(path: Path) -> dict[str, Packed]:
    """An archive's files by their inner paths, with `..` removed so that none leads outside."""
    members, kind = {}, path.suffix.lower()[1:]
    try:
        with _LimitedFile(io.FileIO(path)) as file:
            for name, member in (_list_zip if kind == "zip" else _list_tar)(path, file):
                parts = [part for part in name.split("/") if part not in ("", ".", "..")]
                if len(parts) > DEEPEST_MEMBER:
                    raise ArchiveError(
                        f"{path} has folders over {DEEPEST_MEMBER} deep, which is the limit."
                    )
                if parts:
                    members["/".join(parts)] = member
    except OSError as error:
        raise ArchiveError(f"cannot read {path}: {error.strerror or error}.") from error
    except (*_DAMAGE, tarfile.TarError, EOFError, RuntimeError) as error:
        raise ArchiveError(
            f"{path} is not a readable {kind} ({error}). If its download was cut short, fetch it "
            "again. If it is compressed in another way, unpack it."
        ) from error
    return _follow_links(path, members)


def _list_zip(path: Path, file: _LimitedFile) -> Members:
    """Yield the members sorted by name, as a folder's files are."""
    entries = {_name(entry): entry for entry in zipfile.ZipFile(file).infolist()}
    for name in sorted(entries, key=lambda name: name.split("/")):
        entry = entries[name]
        if entry.flag_bits & _ENCRYPTED:
            raise ArchiveError(f"{path} needs a password. Unpack it, and give the folder.")
        if entry.compress_type not in _UNPACK:
            raise zipfile.BadZipFile(f"{name} has the compression method {entry.compress_type}")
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


def _list_tar(path: Path, file: _LimitedFile) -> Members:
    """Yield the members in file order, which is the sample order of a WebDataset."""
    spans: dict[str, tuple[int, int] | str] = {}
    if path.stat().st_size > MOST_MEMBERS * tarfile.BLOCKSIZE:
        _check_count(path, _count_headers(path))
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
        for count, entry in enumerate(archive, 1):
            _check_count(path, count)
            if entry.isreg() and not entry.issparse():
                spans[entry.name] = entry.offset_data, entry.size
            elif entry.islnk() and entry.linkname in spans:
                spans[entry.name] = spans[entry.linkname]
            elif not entry.isdir():  # All but a symbolic link lead nowhere.
                spans[entry.name] = entry.linkname if entry.issym() else "/"
    # tarfile mistakes a truncated or damaged header for the end of the archive.
    file.seek(archive.offset)
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError(f"it breaks off at byte {archive.offset:,}")
    for name, span in spans.items():
        address, short = f"{path}/{name.removeprefix('./')}", name.rpartition("/")[2]
        yield name, span if isinstance(span, str) else Span(path, *span, address, short)


def _count_headers(path: Path) -> int:
    """Count a tar's members up to the limit, many times faster than tarfile, which parses each."""
    count = 0
    with path.open("rb") as file, suppress(ValueError):  # Its end, or damage that tarfile reports.
        while count <= MOST_MEMBERS:
            header = file.read(tarfile.BLOCKSIZE)
            size = abs(int(header[124:136].strip(b"\0 "), 8))
            count += header[156:157] not in b"xgLK"  # These types describe the next member.
            file.seek(size + -size % tarfile.BLOCKSIZE, io.SEEK_CUR)
    return count


def _follow_links(path: Path, members: dict[str, Packed | str]) -> dict[str, Packed]:
    """Replace each symbolic link by the member that it leads to, or by a folder's members."""
    for _ in range(LONGEST_CHAIN):
        links = {name: to for name, to in members.items() if isinstance(to, str)}
        names = sorted(members) if links else []
        for name, to in links.items():
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), to))
            if isinstance(found := members.get(target), Packed):
                members[name] = found
            elif not name.startswith(f"{target}/"):  # That would be a loop.
                inside = names[bisect_left(names, f"{target}/") : bisect_left(names, f"{target}0")]
                if inside and all(isinstance(members.get(each), Packed) for each in inside):
                    _check_count(path, len(members) + len(inside))
                    members |= {name + each.removeprefix(target): members[each] for each in inside}
                    del members[name]
    if lost := [name for name, member in members.items() if isinstance(member, str)]:
        log.warning(
            "%s: links that lead to no file within it, and special files, are not read: %d (%s). "
            "Pack the files themselves, as `tar --dereference` does.",
            *(path, len(lost), listing(lost, 5)),
        )
    return {name: member for name, member in members.items() if isinstance(member, Packed)}


def _check_count(archive: object, count: int) -> None:
    if count > MOST_MEMBERS:
        raise ArchiveError(
            f"{archive} has over {MOST_MEMBERS:,} members, which is the limit. "
            "Divide it into several archives."
        )
