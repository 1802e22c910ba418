"""Listing a tar file. Each member is read as a plain byte range."""

import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from memefuse.pipeline.data.archives.limits import MOST_MEMBERS, ArchiveError, check_members
from memefuse.pipeline.data.formats.limits import LONGEST_LINE
from memefuse.pipeline.data.media.source import Packed
from memefuse.pipeline.data.media.span import Span

_BLOCK = tarfile.BLOCKSIZE
_SIZE, _TYPE = slice(124, 136), slice(156, 157)
# Extended headers describe the next member, and tarfile reads them whole into memory.
_EXTENDED = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)


def list_members(path: Path) -> Iterator[tuple[str, Packed | str]]:
    """Yield the members in file order, which is the sample order of a WebDataset."""
    spans: dict[str, tuple[int, int] | str] = {}
    try:
        with path.open("rb") as file:
            _check_limits(path, file)
            file.seek(0)
            with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
                for entry in archive:
                    if entry.isreg() and not entry.issparse():
                        spans[entry.name] = entry.offset_data, entry.size
                    elif entry.islnk() and entry.linkname in spans:
                        spans[entry.name] = spans[entry.linkname]
                    elif not entry.isdir():  # All but a symbolic link lead nowhere.
                        spans[entry.name] = entry.linkname if entry.issym() else "/"
                # tarfile mistakes a truncated or damaged header for the end of the archive.
                file.seek(archive.offset)
                if file.read(_BLOCK) != bytes(_BLOCK):
                    raise tarfile.ReadError(f"it breaks off at byte {archive.offset:,}")
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise ArchiveError(
            f"{path} is not a readable tar ({error}). If its download was cut short, fetch it "
            "again. If it is compressed, unpack it."
        ) from error
    for name, span in spans.items():
        address, short = f"{path}/{name.removeprefix('./')}", name.rpartition("/")[2]
        yield name, span if isinstance(span, str) else Span(path, *span, address, short)


def _check_limits(path: Path, file: BinaryIO) -> None:
    """Check the limits by seeking from header to header. tarfile would take a minute."""
    count = 0
    with suppress(ValueError):  # The blank final block, or damage that tarfile will report.
        while count <= MOST_MEMBERS:
            header = file.read(_BLOCK)
            size = abs(int(header[_SIZE].strip(b"\0 "), 8))
            if header[_TYPE] not in _EXTENDED:
                count += 1
            elif size > LONGEST_LINE:
                raise tarfile.ReadError(f"a header of {size:,} bytes")
            file.seek(file.tell() + size + -size % _BLOCK)
    check_members(path, count)
