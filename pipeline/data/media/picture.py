"""A picture as a small value, which can be sent to the process that decodes it."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from memefuse.cache.keys import digest_bytes, digest_file
from memefuse.pipeline.data.media.errors import ImageError, OutOfReach, TransientError

MAX_BYTES = 256 * 2**20


class Source(Protocol):
    """Where a picture's bytes lie. A `Path` is one. It must survive pickling."""

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class InMemory:
    data: bytes

    def read_bytes(self) -> bytes:
        return self.data


@dataclass(frozen=True)
class Picture:
    name: str  # For messages.
    digest: str  # Of its bytes, wherever they lie. Cache keys are made from it.
    source: Source

    @classmethod
    def from_file(cls, path: Path) -> Self:
        check_file(path)
        return cls(str(path), digest_file(path), path)

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        return cls(name, digest_bytes(data), InMemory(data))

    def read(self) -> bytes:
        """The bytes that have this digest. Other bytes would put a wrong row under its key."""
        try:
            data = self.source.read_bytes()
        except OSError as error:
            raise OutOfReach(f"cannot read {self.name}: {error.strerror}") from error
        if digest_bytes(data) != self.digest:
            raise TransientError(f"{self.name} changed during the run")
        return data


def check_file(path: Path) -> os.stat_result:
    """Refuse a path that is not worth reading."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise ImageError(f"no image file {path}") from None
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}") from error
    if not stat.S_ISREG(status.st_mode):
        raise ImageError(f"no image file {path}")
    if status.st_size > MAX_BYTES:
        raise ImageError(f"the image file is larger than {MAX_BYTES // 2**20} MB")
    return status
