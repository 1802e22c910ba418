"""`Picture`: a small handle with a name and a digest, which can be sent to a decode worker."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from memefuse.cache.keys import digest_bytes, digest_file
from memefuse.pipeline.data.media.errors import TransientError, UnavailableFileError
from memefuse.pipeline.data.media.source import InMemory, Source, cannot_read, check_source


@dataclass(frozen=True)
class Picture:
    name: str  # For messages.
    digest: str  # Of its bytes, wherever they lie. Cache keys are made from it.
    source: Source

    @classmethod
    def from_file(cls, path: Path) -> Self:
        check_source(path)
        return cls(str(path), digest_file(path), path)

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        return cls(name, digest_bytes(data), InMemory(data, name))

    def read(self) -> bytes:
        """Read the bytes and verify the digest, so that no wrong row is cached under its key."""
        try:
            data = self.source.read_bytes()
        except OSError as error:
            raise UnavailableFileError(cannot_read(self.name, error)) from error
        if digest_bytes(data) != self.digest:
            raise TransientError(f"{self.name} changed during the run")
        return data
