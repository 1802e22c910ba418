"""Finding a dataset's manifests, and the split that each one holds."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from memefuse.pipeline.data.columns import names_memes
from memefuse.pipeline.data.tables import SUFFIXES, read_tables
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "development"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SEARCH_DEPTH = 2
# How `cache export` starts a line: the id, then STAGE.COLUMN with a list of numbers.
_EXPORT = rb'\{"id": "([^"\\]|\\.)*", "[\w-]+\.\w+": \[+-?\d'
_SCORES = rb'id,proba,label[,\n]|\{"id": "([^"\\]|\\.)*", "proba": '  # And how `predict` does.
_OWN_OUTPUT = re.compile(_EXPORT + b"|" + _SCORES)


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(name))


def role_of(name: str) -> str | None:
    """`train`, `val` or `test`, if a name speaks of exactly one of them."""
    roles = {ROLES[word] for word in words(name) if word in ROLES}
    return roles.pop() if len(roles) == 1 else None


def split_name(value: str) -> str:
    """A split as a cell or a flag names it: `Validation` is `val`, and `dev_seen` stays."""
    return ROLES.get(fold(value)) or fold(value).replace(" ", "_")


def split_of_file(path: Path, root: Path) -> str | None:
    """The split that a manifest's name, or else its folder within `root`, gives it."""
    if role_of(path.stem) and {"seen", "unseen"} & set(words(path.stem)):
        return split_name(path.stem)  # These overlap, so they must stay apart.
    return role_of(path.stem) or ROLES.get(fold(path.parent.relative_to(root).name))


def walk(root: Path, depth: int = SEARCH_DEPTH) -> Iterator[tuple[Path, list[str]]]:
    """Each folder to `depth` with its files, less hidden ones and memefuse's own runs."""
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        deeper = len(folder.relative_to(root).parts) < depth
        folders[:] = sorted(f for f in folders if deeper and not f.startswith((".", "__")))
        if folder != root and "ablation.json" in files:
            folders.clear()
        elif folder == root or "run.json" not in files:
            yield folder, [file for file in files if not file.startswith((".", "~$"))]


def find_manifests(root: Path) -> list[Path]:
    """A folder's manifests: training first, then validation, then test."""
    found = _find_tables(root)
    if not found:
        raise InputError(f"{root} holds no manifest. Add a file ending in {listing(SUFFIXES)}.")
    by_split: dict[str, list[Path]] = defaultdict(list)
    for path in found:
        if split := split_of_file(path, root):
            by_split[split].append(path)
    chosen = [_only(paths, root) for paths in by_split.values()] or [_only(found, root)]
    if others := [path.relative_to(root) for path in found if path not in chosen]:
        log.warning("not read as manifests: %s", listing(others))
    order = ["train", "val", "test", None]
    return sorted(chosen, key=lambda path: order.index(role_of(split_of_file(path, root) or "")))


def holds_manifest(root: Path, chosen: Mapping[str, str]) -> bool:
    """Whether a folder has a table of memes. One that cannot be read may be that, so it counts."""
    for path in _find_tables(root):
        try:
            tables = read_tables(path, path.read_bytes(), chosen)
        except (InputError, OSError):
            return True
        if any(names_memes(table.header, chosen) for table in tables):
            return True
    return False


def _find_tables(root: Path) -> list[Path]:
    return sorted(
        folder / file
        for folder, files in walk(root)
        for file in files
        if file.lower().endswith(SUFFIXES) and not _is_own_output(folder / file)
    )


def _is_own_output(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(_OWN_OUTPUT.match(file.read(1024)))
    return False


def _only(paths: list[Path], root: Path) -> Path:
    # `train.jsonl` is the manifest, and `target_train.jsonl` beside it is something else.
    plain = [path for path in paths if fold(path.stem) in ROLES] or paths
    if len(plain) > 1:
        raise InputError(
            f"{root}: cannot tell which manifest to read, of "
            f"{listing(path.relative_to(root) for path in plain)}. Give one file as DATA, or "
            "keep one file per split, named train, val and test."
        )
    return plain[0]
