"""Finding a dataset's manifests, and the split that each one holds."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.columns import count_known_names, has_column, has_meme_columns
from memefuse.pipeline.data.decisions import is_decision_file
from memefuse.pipeline.data.formats.json_rows import NoArray
from memefuse.pipeline.data.img2dataset import is_shard_record
from memefuse.pipeline.data.pictures import bare_name
from memefuse.pipeline.data.roles import SAMPLE, picture_columns
from memefuse.pipeline.data.sidecars import pair_up
from memefuse.pipeline.data.table import Table, as_text
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import AMBIGUOUS_SUFFIXES, SUFFIXES
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing

ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "development"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SPLIT_WORDS = {*ROLES, "seen", "unseen", "set", "split", "data"}
LABEL_WORDS = {"label", "labels", "gold", "ground", "truth", "gt", "answers", "solution"}
_TRUTH_WORDS = {*LABEL_WORDS, "labelled", "labeled", "annotations", "annotated", "key", "human"}
_FILLER_WORDS = {"for", "of", "the", "final", "true", "all"}
FEW_SIDECARS = 4
_GUESSES = re.compile(
    r"pred(s|ict\w*)?|submi\w+|(result|score|output|sample|baseline)s?|pseudo\w*"
    "|generated|(chat)?gpt|blip|llava"
)
_SCORE_COLUMN = re.compile(r"prob(as?|s|abilit\w+)?|logits?|pred(s|ict\w*)?|confidence")
_FRACTION = re.compile(r"0\.\d*[1-9]\d*")
_PART = re.compile(r"-\d+-of-(\d+)(-[0-9a-f]+)?$")  # As in train-00000-of-00002.parquet
_FIRST_PART = re.compile(r"(^|[-_])(0+|0+1)\b.*\.parquet$")  # As in 0000.parquet or part-0.parquet
# How `cache export` starts a line: the id, then STAGE.COLUMN with a list of numbers.
_EXPORT = rb'\{"id": "([^"\\]|\\.)*", "[\w-]+\.\w+": \[+-?\d'
_SCORES = rb'id,proba,label[,\n]|\{"id": "([^"\\]|\\.)*", "proba": '  # How `predict` starts one.
_OWN_OUTPUT = re.compile(_EXPORT + b"|" + _SCORES)


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(name))


def role_of(name: str) -> str | None:
    """`train`, `val` or `test`, if the words of a name refer to exactly one of them."""
    roles = {ROLES[word] for word in words(name) if word in ROLES}
    return roles.pop() if len(roles) == 1 else None


def table_words(path: Path) -> frozenset[str]:
    """The words of a file's name that its other splits and parts have too."""
    return frozenset(words(_stem(path))) - SPLIT_WORDS


def split_name(value: str) -> str:
    """The canonical name of a split: `Validation` becomes `val`, and `dev_seen` stays."""
    return ROLES.get(fold(value)) or fold(value).replace(" ", "_")


def split_order(split: str) -> int:
    return ["train", "val", "test", None].index(role_of(split))


def split_of_file(path: Path, root: Path) -> str | None:
    """The split that a manifest's name, or else its folder within `root`, gives it."""
    is_part = path.stem.isdecimal() or _PART.search(path.stem)  # Its folder names the table.
    folder = archives.stem((path.parent if is_part else path.parent.relative_to(root)).name)
    folder = re.sub("^(partial-|split=)", "", folder)  # As the hub and Hive name them.
    for name in (_stem(path), folder):
        if role_of(name) and {"seen", "unseen"} & set(words(name)):
            return split_name(name)  # These overlap, so they must stay apart.
        if role := role_of(path.stem):
            return role
    return ROLES.get(fold(folder))


def find_manifests(files: TableFiles) -> list[Path]:
    """A folder's manifests: training first, then validation, then test."""
    found, root = find_candidates(files), files.tree.root
    by_split: dict[str, list[Path]] = defaultdict(list)
    for path in found:
        if split := split_of_file(path, root):
            by_split[split].append(path)
    taken = [
        path for paths in by_split.values() or [found] for path in _choose_manifest(paths, files)
    ]
    return sorted(taken, key=lambda path: split_order(split_of_file(path, root) or ""))


def holds_manifest(files: TableFiles) -> bool:
    """Whether a folder has a table of memes."""
    return any(_may_hold_memes(path, files) for path in find_candidates(files))


def holds_unambiguous_manifest(files: TableFiles) -> bool:
    """Whether a folder has a table of memes that is neither JSON nor Parquet."""
    sure = tuple(set(SUFFIXES) - set(AMBIGUOUS_SUFFIXES))
    return any(_holds_memes(path, files) for path in find_tables(files.tree, sure))


def find_tables(tree: Tree, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """All table files, except sidecars, shard metadata and memefuse's own output."""
    paths = []
    for folder, names in tree.walk():
        if tables := [name for name in names if name.lower().endswith(suffixes)]:
            pairs = pair_up(names, tree.is_in_tar(folder)).values()
            # A few pairs may be chance, as train.json beside a plot train.png. Content decides.
            if len(pairs) > FEW_SIDECARS:
                sidecars = {name for pair in pairs for name in pair.values()}
                tables = [name for name in tables if name not in sidecars]
            paths += [folder / n for n in tables if not is_shard_record(n, tree.entries(folder))]
    return sorted(path for path in paths if not _is_own_output(path))


def find_candidates(files: TableFiles) -> list[Path]:
    """The files that may be manifests.

    Beside a training manifest in an unambiguous format such as CSV, a JSON or Parquet file counts
    only if it is named just for its split.
    """
    found, root = find_tables(files.tree), files.tree.root
    sure = list(filter(_has_unambiguous_suffix, found))
    doubtful = [path for path in found if not _has_unambiguous_suffix(path)]
    given = {split_of_file(path, root) for path in sure if not _labels_a_split(path)}
    if not doubtful or (given == {None} and any(_holds_memes(path, files) for path in sure)):
        return sure
    plain = list(filter(_is_named_for_split, doubtful))
    if "train" in given:
        lacking = [path for path in plain if split_of_file(path, root) not in given]
        return sorted(sure + [path for path in lacking if _holds_memes(path, files)])
    if any(role_of(path.stem) == "train" for path in plain):
        return sorted(sure + plain)
    return sorted(sure + [path for path in doubtful if _may_hold_memes(path, files)])


def _holds_memes(path: Path, files: TableFiles) -> bool | None:
    """Whether a file is a table of memes. None if it cannot be read."""
    try:
        tables = files.tables(path)
    except InputError as error:
        return False if isinstance(error, NoArray) else None
    # Picture names under an unknown header, and nothing else, may be a gallery's index.
    return any(
        has_meme_columns(t.header, files.chosen)
        or ("image" in t.roles and ("label" in t.roles or has_column(t.header, "label")))
        or ("image" in t.roles and picture_columns(t))
        for t in tables
    )


def _may_hold_memes(path: Path, files: TableFiles) -> bool:
    """An unreadable file counts too, so that its error is reported."""
    return _holds_memes(path, files) is not False


def _only_names_pictures(path: Path, files: TableFiles) -> bool:
    """Whether a table has pictures but no text and no label, such as a list of URLs."""
    return bool(_holds_memes(path, files)) and not any(
        files.columns(table, role) or has_column(table.header, role)
        for table in files.tables(path)
        for role in ("text", "label")
    )


def _has_unambiguous_suffix(path: Path) -> bool:
    return path.suffix.lower() not in AMBIGUOUS_SUFFIXES


def _is_named_for_split(path: Path) -> bool:
    """Whether a file is named just for its split, as `train.jsonl` and `dev_seen.csv` are."""
    return fold(_stem(path)).removesuffix(" seen").removesuffix(" unseen") in ROLES


def is_label_file(path: Path) -> bool:
    """Whether a name has only split and label words. `test_predicted_labels` is no ground truth."""
    own = set(words(path.stem))
    return bool(own & LABEL_WORDS) and own <= {*LABEL_WORDS, *SPLIT_WORDS, *_FILLER_WORDS}


def _labels_a_split(path: Path) -> bool:
    return is_label_file(path) and bool(role_of(path.stem))


def is_named_as_truth(path: Path, manifest: Path = Path()) -> bool:
    """Whether a name says "labels", and has no word that may name a model, as `clip_labels` has."""
    own = {word for word in words(path.stem) if len(word) > 1}  # As in task_a and v2.
    plain = {*SPLIT_WORDS, *_FILLER_WORDS, *words(manifest.stem), "with", "task"}
    return bool(own & _TRUTH_WORDS) and own <= _TRUTH_WORDS | plain


def holds_guesses(path: Path) -> bool:
    """Whether a file is named as a model's output is, or as a competition's sample of one."""
    return any(map(_GUESSES.fullmatch, own := words(path.stem))) and "ocr" not in own


def has_scores(table: Table) -> bool:
    """Whether a table has a model's confidences, in a column of their own or as its labels."""
    labels = [column for column in table.header if has_column([column], "label")]
    cells = (as_text(row.get(column)) for column in labels for _, row in table.rows[:SAMPLE])
    titles = (word for column in table.header for word in words(column))
    return any(map(_FRACTION.fullmatch, cells)) or any(map(_SCORE_COLUMN.fullmatch, titles))


def _stem(path: Path) -> str:
    return _PART.sub("", path.stem)


def _is_own_output(path: Path) -> bool:
    if not path.is_file():
        return False
    if is_decision_file(path):  # Saved among the pictures, it must not hide the undecided ones.
        return True
    with suppress(OSError), path.open("rb") as file:
        return bool(_OWN_OUTPUT.match(file.read(1024)))
    return False


def _choose_manifest(paths: list[Path], files: TableFiles) -> list[Path]:
    """Choose a split's manifest among candidates: one file, or the numbered parts of one."""
    # `train.jsonl` is the manifest, and `target_train.jsonl` beside it is something else.
    signs: list[Callable[[Path], bool]] = [
        _is_named_for_split,
        lambda path: _may_hold_memes(path, files),
        _has_unambiguous_suffix,
        lambda path: not _labels_a_split(path) or bool(files.table_with(path, "text")),
        lambda path: not _only_names_pictures(path, files),
    ]
    for sign in signs:
        if not _are_parts(paths):
            paths = list(filter(sign, paths)) or paths
    if not _are_parts(paths):
        if fullest := _fullest_to_join(paths, files):
            paths = [fullest]
        elif not _are_copies(paths, files):
            for path in paths:
                files.tables(path)  # One that cannot be read may be the cause.
            raise InputError(
                f"{files.tree.root}: cannot tell which manifest to read, of "
                f"{listing(map(files.name, paths))}. Give one file as DATA, or "
                "keep one file per split, named train, val and test."
            )
        paths = paths[:1]
    if (part := _PART.search(paths[-1].stem)) and int(part[1]) != len(paths):
        raise InputError(f"{paths[0]} is one of {int(part[1])} parts, and {len(paths)} are there.")
    return sorted(paths, key=lambda path: (len(path.name), path))


def _fullest_to_join(paths: Sequence[Path], files: TableFiles) -> Path | None:
    """Of tables that each say something else about the same memes, the one that has the most."""
    if not all(_holds_memes(path, files) for path in paths):
        return None
    texts, labels = ([p for p in paths if files.table_with(p, role)] for role in ("text", "label"))
    if max(len(texts), len(labels)) != 1 or any(map(holds_guesses, paths)):
        return None
    if any(has_scores(files.tables(path)[0]) for path in labels if not is_named_as_truth(path)):
        return None
    names = {path: _names_of_memes(files.tables(path)[0], files) for path in paths}
    if not all(names.values()):
        return None
    fullest = max(paths, key=lambda path: (len(names[path][0]), path in texts))
    are_shared = all(any(a & b for a in names[fullest] for b in own) for own in names.values())
    return fullest if are_shared else None


def _names_of_memes(table: Table, files: TableFiles) -> list[set[str]]:
    """The values of each column of pictures or of ids."""
    keys = [column for role in ("image", "id") for column in files.columns(table, role)]
    return [{bare_name(as_text(row.get(key))) for _, row in table.rows} for key in keys]


def _are_parts(paths: Sequence[Path]) -> bool:
    """Whether the paths are one file, or the numbered parts of one table.

    Parquet parts may have just a number, with no `-of-N`.
    """
    if len({path.with_stem(_stem(path) or "_") for path in paths}) == 1:
        return True
    names = {(path.parent, re.sub(r"\d+", "", path.name)) for path in paths}
    return len(names) == 1 and any(_FIRST_PART.search(path.name) for path in paths)


def _are_copies(paths: Sequence[Path], files: TableFiles) -> bool:
    """Whether the files are one table in several formats, as in Memotion. Texts may differ."""
    if len({p.with_suffix("") for p in paths}) > 1 or not all(
        _holds_memes(p, files) for p in paths
    ):
        return False
    first, *others = (files.tables(path)[0] for path in paths)
    keys = [
        n
        for n in first.header
        if count_known_names([n], files.chosen) and not has_column([n], "text")
    ]

    def cells(table: Table) -> list[list[str]]:
        return [[fold(as_text(row.get(key))) for key in keys] for _, row in table.rows]

    return bool(keys) and all(cells(other) == cells(first) for other in others)
