"""`Span`: a byte range in a file, such as a tar member or a cell of an Arrow stream."""

import errno
from functools import lru_cache
from pathlib import Path

from memefuse.pipeline.data.media.source import Packed, Source, file_of


class Span(Packed):
    def __init__(self, within: Source, offset: int, size: int, address: str, name: str) -> None:
        super().__init__(file_of(within), address, name, size)
        self.within, self.offset = within, offset
        self.is_streamed = isinstance(within, Packed)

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


@lru_cache(maxsize=1)
def unpacked(table: Packed) -> bytes:
    """The bytes of a table in an archive. The last is cached, as its pictures are read in turn."""
    return table.read_bytes()
