"""Sources of a picture's bytes: a file of its own, or an entry in an archive, a table or memory."""

import os
import stat
from abc import ABC, abstractmethod
from pathlib import Path, PurePosixPath
from typing import Self

from memefuse.pipeline.data.media.errors import ImageError

MAX_BYTES = 256 * 2**20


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
    def __init__(self, data: bytes, address: str, name: str = "") -> None:
        super().__init__(None, address, name, len(data))
        self.data = data

    def read_bytes(self) -> bytes:
        return self.data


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
