"""Remembered file digests, so that unchanged files are not hashed again. Safe to delete."""

import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Set
from contextlib import suppress
from pathlib import Path
from typing import Self

from memefuse.cache.files import write_json
from memefuse.cache.keys import digest_file, digest_json

# Some file systems round times to two seconds, so a newer file could change unnoticed.
SETTLED_SECONDS = 2.0
DIGEST = re.compile(r"\b[0-9a-f]{32}\b")


def stamp_of(status: os.stat_result) -> str:
    """A string that changes whenever the file does."""
    # The change time catches a replacement that keeps size and modification time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def forget_digests(root: Path, digests: Set[str]) -> None:
    """Take these digests out of every memo, and delete earlier releases' receipts."""

    def names_any(text: object) -> bool:
        return not digests.isdisjoint(DIGEST.findall(str(text)))

    for path in root.glob("memo/receipt-*.json"):  # They may name a meme's file.
        path.unlink(missing_ok=True)
    for path in root.glob("memo/*.json"):
        if names_any(path.read_text(errors="replace")):
            # The other entries stay, since nothing else leads to a deleted picture's rows.
            if kept := dict(each for each in _read_entries(path).items() if not names_any(each)):
                write_json(path, kept, indent=None)
            else:
                path.unlink()


def recall_all(root: Path) -> dict[str, set[str]]:
    """By path, the digests that each file had when it was seen."""
    seen = defaultdict(set)
    for path in root.glob("memo/*.json"):
        for file, entry in _read_entries(path).items():
            seen[file].update(DIGEST.findall(str(entry)))
    return seen


def recall_values(root: Path) -> set[str]:
    """All that any `DigestMemo` was told to remember."""
    entries = (entry for path in root.glob("memo/*.json") for entry in _read_entries(path).values())
    return {str(entry).partition(" ")[2] for entry in entries}


def _read_entries(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError):
        return dict(json.loads(path.read_bytes()).items())
    return {}


class DigestMemo:
    """Remembers the digests of one dataset's or model's files between runs.

    Use it in a `with` block, which saves new entries on exit. An entry is valid while the file's
    size, modification time and change time stay the same.

    Args:
        root: The cache folder.
        subject: The dataset or model that the files belong to. Each subject has its own memo file.
    """

    def __init__(self, root: Path, subject: Path) -> None:
        self._path = root / "memo" / f"{digest_json(str(subject))}.json"
        self._opened = time.time()
        self._changed = False
        self._entries = _read_entries(self._path)

    def digest(
        self,
        path: Path,
        status: os.stat_result | None = None,
        method: Callable[[Path], str] | None = None,
    ) -> str:
        """Get a file's digest, hashing the file only if no valid entry exists.

        Args:
            path: The file.
            status: Its `stat` result, if the caller already has it.
            method: The function that hashes a file. By default, SHA-256 truncated to 128 bits.

        Returns:
            The digest, in hex.
        """
        status = status or path.stat()
        if (digest := self.recall(path, status)) is None:
            self.remember(path, status, digest := (method or digest_file)(path))
        return digest

    def recall(self, path: Path | str, status: os.stat_result) -> str | None:
        """Look up a digest without reading the file.

        Args:
            path: The file, or the name of a part of it, such as an archive's member.
            status: The file's current `stat` result.

        Returns:
            The remembered digest, or None if there is none or the file has changed.
        """
        stamp, _, digest = str(self._entries.get(str(path))).partition(" ")
        return digest if stamp == stamp_of(status) else None

    def last(self, path: Path | str) -> str | None:
        """Look up the digest that a file had when it was last seen, even if it is gone.

        Args:
            path: The file, or the name of a part of it.

        Returns:
            The remembered digest, or None if there is none.
        """
        return str(self._entries.get(str(path))).partition(" ")[2] or None

    def remember(self, path: Path | str, status: os.stat_result, digest: str) -> None:
        """Record a digest, unless the file changed too recently for its times to be trusted.

        Args:
            path: The file, or the name of a part of it.
            status: The file's `stat` result from before it was read.
            digest: The digest to record.
        """
        if self._opened - status.st_ctime > SETTLED_SECONDS:
            self._entries[str(path)] = f"{stamp_of(status)} {digest}"
            self._changed = True

    def forget(self, path: Path) -> None:
        """Drop a file's entry, if it has one.

        Args:
            path: The file.
        """
        self._changed |= self._entries.pop(str(path), None) is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._changed:
            with suppress(OSError):  # A read-only cache still serves its rows.
                write_json(self._path, self._entries, indent=None)
