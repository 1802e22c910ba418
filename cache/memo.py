"""A disposable memo of file digests, which spares hashing unchanged files again."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from memefuse.cache.files import write_json
from memefuse.cache.keys import digest_file, digest_json

# Some file systems keep times to two seconds, so a younger file can change again unseen.
SETTLED_SECONDS = 2.0


def stamp_of(status: os.stat_result) -> str:
    # The change time catches a replacement that keeps size and modification time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def receipt_path(root: Path, job: object) -> Path:
    """Where a finished job may note its results, which hold only while no shard is damaged."""
    return root / "memo" / f"receipt-{digest_json(job)}.json"


def forget_receipts(root: Path) -> None:
    with suppress(OSError):
        for path in root.glob("memo/receipt-*.json"):
            path.unlink(missing_ok=True)


class DigestMemo:
    """The digests of the files of one `subject` (a dataset or a model), saved on exit."""

    def __init__(self, root: Path, subject: Path) -> None:
        self._path = root / "memo" / f"{digest_json(str(subject))}.json"
        self._opened = time.time()
        self._changed = False
        self._entries: dict[str, str] = {}
        with suppress(OSError, ValueError, AttributeError):
            self._entries = dict(json.loads(self._path.read_bytes()).items())

    def digest(
        self,
        path: Path,
        status: os.stat_result | None = None,
        method: Callable[[Path], str] | None = None,
    ) -> str:
        status = status or path.stat()
        if (digest := self.recall(path, status)) is None:
            self.remember(path, status, digest := (method or digest_file)(path))
        return digest

    def recall(self, path: Path | str, status: os.stat_result) -> str | None:
        """`path` may also name a part of the file that has this status."""
        stamp, _, digest = str(self._entries.get(str(path))).partition(" ")
        return digest if stamp == stamp_of(status) else None

    def remember(self, path: Path | str, status: os.stat_result, digest: str) -> None:
        """`status` is from before the file was read."""
        if self._opened - status.st_ctime > SETTLED_SECONDS:
            self._entries[str(path)] = f"{stamp_of(status)} {digest}"
            self._changed = True

    def forget(self, path: Path) -> None:
        self._changed |= self._entries.pop(str(path), None) is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._changed:
            with suppress(OSError):  # A read-only cache still serves its rows.
                write_json(self._path, self._entries, indent=None)
