"""Finding a dataset's manifests, and the split that each one holds."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from memefuse.pipeline.data.columns import names_memes
from memefuse.pipeline.data.formats.json_rows import NoArray
from memefuse.pipeline.data.formats.limits import read_manifest
from memefuse.pipeline.data.tables import DOUBTFUL_SUFFIXES, SUFFIXES, read_tables
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "development"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
LABEL_WORDS = {"label", "labels", "gold", "truth", "answers"}
SEARCH_DEPTH = 2
_PART = re.compile(r"-\d+-of-(\d+)(-[0-9a-f]+)?$")  # As in train-00000-of-00002.parquet
# How `cache export` starts a line: the id, then STAGE.COLUMN with a list of numbers.
_EXPORT = rb'\{"id": "([^"\\]|\\.)*", "[\w-]+\.\w+": \[+-?\d'
_SCORES = rb'id,proba,label[,\n]|\{"id": "([^"\\]|\\.)*", "proba": '  # And how `predict` does.
_OWN_OUTPUT = re.compile(_EXPORT + b"|" + _SCORES)


class NoManifest(InputError):
    pass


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
        if folder != root and {"ablation.json", "run.json"} & set(files):
            folders.clear()
        else:
            yield folder, [file for file in files if not file.startswith((".", "~$"))]


def find_manifests(root: Path, chosen: Mapping[str, str] | None = None) -> list[Path]:
    """A folder's manifests: training first, then validation, then test."""
    found = _candidates(root, chosen or {})
    if not found:
        raise NoManifest(
            f"{root} holds no manifest, and no folder of pictures for each class. "
            f"Add a file ending in {listing(SUFFIXES)}."
        )
    by_split: dict[str, list[Path]] = defaultdict(list)
    for path in found:
        if split := split_of_file(path, root):
            by_split[split].append(path)
    groups = by_split.values() or [found]
    taken = [path for paths in groups for path in _only(paths, root, chosen or {})]
    order = ["train", "val", "test", None]
    return sorted(taken, key=lambda path: order.index(role_of(split_of_file(path, root) or "")))


def find_label_file(root: Path, split: str, manifests: Collection[Path]) -> Path | None:
    """A file such as `test_labels.txt`."""
    found = [
        path
        for path in find_tables(root, (*SUFFIXES, ".txt"))
        if LABEL_WORDS & set(words(path.stem))
        and path not in manifests
        and split_of_file(path.with_stem(_less_label_words(path.stem)), root) == split
    ]
    if len(found) > 1:
        raise InputError(f"{root}: the labels of {split} could be in {listing(found)}. Keep one.")
    return found[0] if found else None


def holds_manifest(root: Path, chosen: Mapping[str, str]) -> bool:
    """Whether a folder has a table of memes."""
    return any(_may_hold_memes(path, chosen) for path in _candidates(root, chosen))


def find_tables(root: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    paths = (folder / file for folder, files in walk(root) for file in files)
    return sorted(p for p in paths if p.name.lower().endswith(suffixes) and not _is_own_output(p))


def _candidates(root: Path, chosen: Mapping[str, str]) -> list[Path]:
    """A JSON or Parquet file counts only if it holds memes, of a split that no other file gives."""
    found = find_tables(root)
    sure = [path for path in found if path.suffix.lower() not in DOUBTFUL_SUFFIXES]
    given = {split_of_file(path, root) for path in sure}
    if given == {None} and any(_may_hold_memes(path, chosen) for path in sure):
        return sure
    doubtful = [
        path
        for path in found
        if path.suffix.lower() in DOUBTFUL_SUFFIXES
        and split_of_file(path, root) not in given - {None}
        and (fold(_stem(path)) in ROLES or _may_hold_memes(path, chosen))
    ]
    return sorted(sure + doubtful)


def _may_hold_memes(path: Path, chosen: Mapping[str, str]) -> bool:
    """One that cannot be read may, so that its fault is told. JSON of another shape does not."""
    try:
        tables = read_tables(path, read_manifest(path), chosen)
    except InputError as error:
        return not isinstance(error, NoArray)
    return any(names_memes(table.header, chosen) for table in tables)


def _less_label_words(stem: str) -> str:
    return "_".join(word for word in words(stem) if word not in LABEL_WORDS) or stem


def _stem(path: Path) -> str:
    return _PART.sub("", path.stem)


def _is_own_output(path: Path) -> bool:
    if not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        return bool(_OWN_OUTPUT.match(file.read(1024)))
    return False


def _only(paths: list[Path], root: Path, chosen: Mapping[str, str]) -> list[Path]:
    """The one file that is a split's manifest, or the numbered parts of one."""
    # `train.jsonl` is the manifest, and `target_train.jsonl` beside it is something else.
    signs: list[Callable[[Path], bool]] = [
        lambda path: fold(_stem(path)) in ROLES,
        lambda path: _may_hold_memes(path, chosen),
    ]
    if role_of(paths[0].stem):
        signs.append(lambda path: not LABEL_WORDS & set(words(path.stem)))
    for sign in [*signs, None]:
        if len({path.with_stem(_stem(path) or "_") for path in paths}) == 1:
            break
        if sign is None:
            raise InputError(
                f"{root}: cannot tell which manifest to read, of "
                f"{listing(path.relative_to(root) for path in paths)}. Give one file as DATA, or "
                "keep one file per split, named train, val and test."
            )
        paths = list(filter(sign, paths)) or paths
    if (part := _PART.search(paths[-1].stem)) and int(part[1]) != len(paths):
        raise InputError(f"{paths[0]} is one of {int(part[1])} parts, and {len(paths)} are there.")
    return paths
