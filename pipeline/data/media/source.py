"""Where a picture's bytes lie: in a file of its own, or in an archive, a table or memory."""

import errno
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Self, TypeVar

from memefuse.cache.keys import digest_bytes, digest_file
from memefuse.cache.memo import stamp_of
from memefuse.pipeline.data.media.parts import Part

if TYPE_CHECKING:
    import pyarrow

MAX_BYTES = 256 * 2**20
CHUNK_BYTES = 64 * 2**20

Item = TypeVar("Item")


class ImageError(Exception):
    """A picture cannot be used. The message is the reason."""


class TooLarge(ImageError):
    """The picture has more pixels than the caller allows."""


class TransientError(ImageError):
    """A failure that may be due to the machine and not the picture, so it is never cached."""


class UnavailableFileError(TransientError):
    """The file was hashed, and now cannot be opened."""


class Packed(ABC):
    """An archive member, a table cell or bytes in memory, with `read_bytes` as a `Path` has."""

    # Whether it is cheap to read only in its container's order, and only in this process.
    is_streamed = False

    def __init__(self, container: Path | None, address: str, name: str, size: int = 0) -> None:
        self.container = container  # The file that holds it.
        self.address = address  # For messages. Unique within the container.
        self.name = name  # The file name that it has or once had. It may be empty.
        self.size = size  # In bytes, or 0 if it is unknown until read.

    @abstractmethod
    def read_bytes(self) -> bytes:
        """The picture's bytes. Raises OSError if they cannot be read."""

    @property
    def position(self) -> str:
        """Where it is read from, if its address would lead elsewhere in a rewritten container."""
        return ""

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def __str__(self) -> str:
        return self.address

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.address!r})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.address)

    def __deepcopy__(self, _: object) -> Self:
        return self


class InMemory(Packed):
    """Bytes, or an Arrow buffer, which is copied only when read: tables may exceed memory."""

    def __init__(self, data: "bytes | pyarrow.Buffer", address: str, name: str = "") -> None:
        super().__init__(None, address, name, len(data))
        self.data, self.is_streamed = data, not isinstance(data, bytes)

    def read_bytes(self) -> bytes:
        return bytes(self.data)


class FailedFetch(Packed):
    """A placeholder for a picture that could not be fetched. Reading it raises the same error."""

    def __init__(self, picture: Packed, error: OSError) -> None:
        super().__init__(None, picture.address, picture.name)
        self.cause = error.errno, error.strerror or str(error)

    def read_bytes(self) -> bytes:
        raise OSError(*self.cause)


Source = Path | Packed


def fetch(source: Source) -> Source:
    """Load a streamed picture into memory, so that any thread or process can read it.

    Other sources are returned as they are. Call it in dataset order.
    """
    if isinstance(source, Path) or not source.is_streamed:
        return source
    try:
        return InMemory(source.read_bytes(), source.address, source.name)
    except OSError as error:
        return FailedFetch(source, error)


def file_of(source: Source) -> Path | None:
    return source if isinstance(source, Path) else source.container


def check_source(source: Source) -> os.stat_result | None:
    """Raise ImageError for a missing or oversized picture. Returns the `stat` of its file."""
    try:
        status = file.stat() if (file := file_of(source)) else None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise ImageError(f"no image file {source}") from None
    except OSError as error:
        raise ImageError(cannot_read(source, error)) from error
    if status and not stat.S_ISREG(status.st_mode):
        raise ImageError(f"no image file {source}")
    size = source.size if isinstance(source, Packed) else status.st_size if status else 0
    if size > MAX_BYTES:
        raise ImageError(f"the image file is larger than {MAX_BYTES // 2**20} MB")
    return status


def read_source(source: Source) -> bytes:
    """Check and read a picture's bytes. Raises ImageError on failure."""
    check_source(source)
    try:
        return source.read_bytes()
    except OSError as error:
        raise ImageError(cannot_read(source, error)) from error


def cannot_read(name: object, error: OSError) -> str:
    return f"cannot read {name}: {error.strerror or error}"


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


@dataclass(frozen=True)
class Picture:
    name: str  # For messages.
    digest: str  # Of its bytes, wherever they lie. Cache keys are made from it.
    source: Source
    part: Part | None = None  # By default, its first.

    @classmethod
    def from_file(cls, path: Path) -> Self:
        check_source(path)
        return cls(str(path), digest_file(path), path)

    def read(self) -> bytes:
        """Read the bytes and verify the digest, so that no wrong row is cached under its key."""
        try:
            data = self.source.read_bytes()
        except OSError as error:
            raise UnavailableFileError(cannot_read(self.name, error)) from error
        if digest_bytes(data) != self.digest:
            raise TransientError(f"{self.name} changed during the run")
        return data


def take_chunk(
    items: Iterator[Item],
    source_of: Callable[[Item], Source | None],
    most: int,
    most_bytes: int | None = None,
) -> list[Item]:
    """The next `most` items, or fewer once their in-memory pictures reach `most_bytes`."""
    chunk, room = [], most_bytes or CHUNK_BYTES
    for item in islice(items, most):
        chunk.append(item)
        room -= source.size if isinstance(source := source_of(item), InMemory) else 0
        if room <= 0:
            break
    return chunk


def in_chunks(
    items: Iterable[Item],
    source_of: Callable[[Item], Source | None],
    most: int,
    most_bytes: int | None = None,
) -> Iterator[list[Item]]:
    return iter(partial(take_chunk, iter(items), source_of, most, most_bytes), [])
