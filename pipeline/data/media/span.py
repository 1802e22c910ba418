"""`Span`: a byte range in a file, such as a tar member or a cell of an Arrow stream."""

import errno
from functools import lru_cache
from pathlib import Path

from memefuse.cache.memo import stamp_of
from memefuse.pipeline.data.media.source import Packed, Source, file_of


class Span(Packed):
    def __init__(self, within: Source, offset: int, size: int, address: str, name: str) -> None:
        super().__init__(file_of(within), address, name, size)
        self.within, self.offset = within, offset
        self.is_streamed = isinstance(within, Packed)

    @property
    def position(self) -> str:
        return f"{getattr(self.within, 'position', '')}@{self.offset}+{self.size}"

    def read_bytes(self) -> bytes:
        if isinstance(self.within, Path):
            with self.within.open("rb") as file:
                file.seek(self.offset)
                data = file.read(self.size)
        else:
            data = unpacked(self.within)[self.offset : self.offset + self.size]
        if len(data) < self.size:
            raise OSError(errno.EIO, "the file that holds it is cut short")
        return data


def version_of(source: Source) -> tuple[Source, str | None]:
    """A key that changes when the source's file is replaced, even by one of the same size."""
    return source, stamp_of(file.stat()) if (file := file_of(source)) else None


def unpacked(table: Packed) -> bytes:
    """The bytes of a table in an archive. The last is cached, as its pictures are read in turn."""
    return _read(*version_of(table))


@lru_cache(maxsize=1)
def _read(table: Source, _stamp: str | None) -> bytes:
    return table.read_bytes()
