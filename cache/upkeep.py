"""Listing, verifying and pruning a cache. Files that the cache did not name are never touched."""

import re
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from memefuse.cache.files import temporary_files
from memefuse.cache.memo import DigestMemo
from memefuse.cache.shard import (
    CacheError,
    DamagedShardError,
    check_format,
    checksum_of,
    find_shards,
    is_intact,
    read_contents,
)
from memefuse.cache.store import SPEC_FILE, note_damage, read_spec

STAGE_FOLDER = re.compile(r".+-[0-9a-f]{16}")
# Writing a shard takes under a second, so a temporary file this old is abandoned.
ABANDONED_SECONDS = 3600

Result = TypeVar("Result")


@dataclass(frozen=True)
class StageSummary:
    """One stage folder's name, weights and columns, with its counts and its size on disk."""

    folder: str
    weights: str
    columns: list[str]
    rows: int
    failed: int
    shards: int
    bytes: int


def list_stages(root: Path) -> list[StageSummary]:
    """Summarise every stage in a cache.

    Args:
        root: The cache folder.

    Returns:
        For each stage, its `folder` name, `weights` and `columns`, and its numbers of `rows`,
        `failed` memes, `shards` and `bytes`. They are sorted by folder.
    """
    return [_retrying(_summarise, folder) for folder in stage_folders(root)]


def find_damage(root: Path) -> tuple[int, list[Path]]:
    """Verify the checksum of every shard.

    Args:
        root: The cache folder.

    Returns:
        The number of shards, and the paths of the damaged ones.
    """
    verdicts = [_retrying(_verify_folder, folder) for folder in stage_folders(root)]
    damaged = [path for each in verdicts for path, intact in each.items() if not intact]
    for path in damaged:
        note_damage(path)
    return sum(map(len, verdicts)), damaged


def find_waste(root: Path, stages: Collection[str] = ()) -> dict[Path, str]:
    """List the files to prune: damaged shards, abandoned temporary files, and chosen stages.

    Args:
        root: The cache folder.
        stages: The stages to drop entirely, each by its name or its folder's name.

    Returns:
        The reason for removing each file, by path. Pass it to `remove_files`.

    Raises:
        CacheError: If a name in `stages` matches no folder.
    """
    folders = stage_folders(root)
    waste = dict.fromkeys(find_damage(root)[1], "damaged")
    for folder in [*folders, root / "memo", root / "pins", root / "models", root / "imports"]:
        for path in temporary_files(folder):
            with suppress(FileNotFoundError):  # Its writer has just finished.
                if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                    waste[path] = "left by an interrupted run"
    for name in stages:
        named = [
            folder for folder in folders if name in (folder.name, folder.name.rsplit("-", 1)[0])
        ]
        if not named:
            raise CacheError(f"{root} holds no stage {name!r}. See `memefuse cache list`.")
        for folder in named:
            spec = [folder / SPEC_FILE] if (folder / SPEC_FILE).exists() else []
            waste.update(dict.fromkeys([*find_shards(folder), *spec], "asked for"))
    return waste


def remove_files(paths: Iterable[Path]) -> None:
    """Remove files, and each folder that this leaves empty.

    Args:
        paths: The files. Those that are already gone are ignored.
    """
    for path in paths:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            path.parent.rmdir()


def stage_folders(root: Path) -> list[Path]:
    folders = []
    for folder in sorted(root.glob("*-*")):
        if STAGE_FOLDER.fullmatch(folder.name):
            if spec := read_spec(folder):
                check_format(spec["format"], folder)
            if spec or find_shards(folder):
                folders.append(folder)
    return folders


def _retrying(survey: Callable[[Path], Result], folder: Path) -> Result:
    """Call `survey`, and retry if a shard is merged or pruned meanwhile."""
    while True:
        with suppress(FileNotFoundError):
            return survey(folder)


def _verify_folder(folder: Path) -> dict[Path, bool]:
    return {path: is_intact(path) for path in find_shards(folder)}


def _summarise(folder: Path) -> StageSummary:
    shards = find_shards(folder)
    keys: set[str] = set()
    failed: set[str] = set()
    columns: set[str] = set()
    with DigestMemo(folder.parent, folder) as memo:  # Reporting damage is the job of `verify`.
        intact = [p for p in shards if p.stem.endswith(memo.digest(p, method=checksum_of))]
    for path in intact:
        with suppress(DamagedShardError):
            contents = read_contents(path)
            keys.update(contents.keys)
            failed.update(contents.failures)
            columns.update(contents.columns)
    spec = read_spec(folder)
    return StageSummary(
        folder=folder.name,
        weights=spec["identity"].get("weights", "") if spec else "",
        columns=sorted(columns),
        rows=len(keys),
        failed=len(failed - keys),
        shards=len(shards),
        bytes=sum(path.stat().st_size for path in shards),
    )
