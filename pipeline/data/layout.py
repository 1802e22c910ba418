"""Finding a dataset's manifests, and the split that each one holds."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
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
SPLIT_WORDS = {*ROLES, "seen", "unseen", "set", "split", "data"}
LABEL_WORDS = {"label", "labels", "gold", "ground", "truth"}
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
        return split_name(_stem(path))  # These overlap, so they must stay apart.
    return role_of(path.stem) or ROLES.get(fold(path.parent.relative_to(root).name))


def walk(root: Path, depth: int = SEARCH_DEPTH) -> Iterator[tuple[Path, list[str]]]:
    """Each folder to `depth` with its files, less hidden ones and memefuse's own runs."""
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        deeper = len(folder.relative_to(root).parts) < depth
        folders[:] = sorted(f for f in folders if deeper and not f.startswith((".", "__")))
        if "run.json" in files:  # A run's copies of models.
            folders[:] = [f for f in folders if not f.startswith("model-")]
        if folder != root and "ablation.json" in files:
            folders.clear()
        elif folder == root or "run.json" not in files:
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


def find_label_files(root: Path, split: str) -> list[Path]:
    """Files such as `test_labels.txt`."""
    return [
        path
        for path in filter(_is_label_file, find_tables(root, (*SUFFIXES, ".txt")))
        if split_name("_".join(word for word in words(path.stem) if word not in LABEL_WORDS))
        == split
        or split_of_file(path, root) == split
    ]


def holds_manifest(root: Path, chosen: Mapping[str, str]) -> bool:
    """Whether a folder has a table of memes."""
    return any(_may_hold_memes(path, chosen) for path in _candidates(root, chosen))


def find_tables(root: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    paths = (at / f for at, files in walk(root) for f in files if f.lower().endswith(suffixes))
    return sorted(path for path in paths if not _is_own_output(path))


def _candidates(root: Path, chosen: Mapping[str, str]) -> list[Path]:
    """Beside a plain training manifest, JSON and Parquet files must be plainly named too."""
    found = find_tables(root)
    sure = list(filter(_is_sure, found))
    doubtful = [path for path in found if not _is_sure(path)]
    given = {split_of_file(path, root) for path in sure if not _is_label_file(path)}
    if not doubtful or (given == {None} and any(_holds_memes(path, chosen) for path in sure)):
        return sure
    plain = list(filter(_is_plain, doubtful))
    if "train" in given:
        lacking = [path for path in plain if split_of_file(path, root) not in given]
        return sorted(sure + [path for path in lacking if _holds_memes(path, chosen)])
    if any(role_of(path.stem) == "train" for path in plain):
        return sorted(sure + plain)
    return sorted(sure + [path for path in doubtful if _may_hold_memes(path, chosen)])


def _holds_memes(path: Path, chosen: Mapping[str, str]) -> bool | None:
    """None if it cannot be read."""
    try:
        tables = read_tables(path, read_manifest(path), chosen)
    except InputError as error:
        return False if isinstance(error, NoArray) else None
    return any(names_memes(table.header, chosen) for table in tables)


def _may_hold_memes(path: Path, chosen: Mapping[str, str]) -> bool:
    """One that cannot be read may, so that its fault is told."""
    return _holds_memes(path, chosen) is not False


def _is_sure(path: Path) -> bool:
    return path.suffix.lower() not in DOUBTFUL_SUFFIXES


def _is_plain(path: Path) -> bool:
    return fold(_stem(path)).removesuffix(" seen").removesuffix(" unseen") in ROLES


def _is_label_file(path: Path) -> bool:
    """With no other word, since `test_predicted_labels` holds no truth."""
    own = set(words(path.stem))
    return bool(own & LABEL_WORDS and role_of(path.stem)) and own <= LABEL_WORDS | SPLIT_WORDS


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
        _is_plain,
        lambda path: _may_hold_memes(path, chosen),
        _is_sure,
    ]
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
