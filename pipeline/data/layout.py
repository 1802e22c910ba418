"""What the names of a dataset's files and folders say: their split, and what they hold."""

import re
from collections.abc import Container
from pathlib import Path

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.text import fold

ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "development"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SPLIT_WORDS = {*ROLES, "seen", "unseen", "set", "split", "data"}
LABEL_WORDS = {"label", "labels", "gold", "ground", "truth", "gt", "answers", "solution"}
_TRUTH_WORDS = {*LABEL_WORDS, "labelled", "labeled", "annotations", "annotated", "key", "human"}
_FILLER_WORDS = {"for", "of", "the", "final", "true", "all"}
_GUESSES = re.compile(
    r"pred(s|ict\w*)?|submi\w+|(result|score|output|sample|baseline)s?|pseudo\w*"
    "|generated|(chat)?gpt|blip|llava"
)
PART = re.compile(r"-\d+-of-(\d+)(-[0-9a-f]+)?$")  # As in train-00000-of-00002.parquet
_SHARD_RECORD = re.compile(r"(\d+)(\.parquet|_stats\.json)")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(name))


def role_of(name: str) -> str | None:
    """`train`, `val` or `test`, if the words of a name refer to exactly one of them."""
    roles = {ROLES[word] for word in words(name) if word in ROLES}
    return roles.pop() if len(roles) == 1 else None


def table_words(path: Path) -> frozenset[str]:
    """The words of a file's name that its other splits and parts have too."""
    return frozenset(words(table_stem(path))) - SPLIT_WORDS


def split_name(value: str) -> str:
    """The canonical name of a split: `Validation` becomes `val`, and `dev_seen` stays."""
    return ROLES.get(fold(value)) or fold(value).replace(" ", "_")


def split_order(split: str) -> int:
    return ["train", "val", "test", None].index(role_of(split))


def split_of_file(path: Path, root: Path) -> str | None:
    """The split that a manifest's name, or else its folder within `root`, gives it."""
    is_part = path.stem.isdecimal() or PART.search(path.stem)  # Its folder names the table.
    folder = archives.stem((path.parent if is_part else path.parent.relative_to(root)).name)
    folder = re.sub("^(partial-|split=)", "", folder)  # As the hub and Hive name them.
    for name in (table_stem(path), folder):
        if role_of(name) and {"seen", "unseen"} & set(words(name)):
            return split_name(name)  # These overlap, so they must stay apart.
        if role := role_of(path.stem):
            return role
    return ROLES.get(fold(folder))


def is_label_file(path: Path) -> bool:
    """Whether a name has only split and label words. `test_predicted_labels` is no ground truth."""
    own = set(words(path.stem))
    return bool(own & LABEL_WORDS) and own <= {*LABEL_WORDS, *SPLIT_WORDS, *_FILLER_WORDS}


def is_named_as_truth(path: Path, manifest: Path = Path()) -> bool:
    """Whether a name says "labels", and has no word that may name a model, as `clip_labels` has."""
    own = {word for word in words(path.stem) if len(word) > 1}  # As in task_a and v2.
    plain = {*SPLIT_WORDS, *_FILLER_WORDS, *words(manifest.stem), "with", "task"}
    return bool(own & _TRUTH_WORDS) and own <= _TRUTH_WORDS | plain


def holds_guesses(path: Path) -> bool:
    """Whether a file is named as a model's output is, or as a competition's sample of one."""
    return any(map(_GUESSES.fullmatch, own := words(path.stem))) and "ocr" not in own


def table_stem(path: Path) -> str:
    return PART.sub("", path.stem)


def is_shard_record(name: str, beside: Container[str]) -> bool:
    """Whether a file only describes a shard of img2dataset's that lies beside it."""
    if not (found := _SHARD_RECORD.fullmatch(name)):
        return False
    shards = {found[1], f"{found[1]}.tar", f"{found[1]}.parquet"} - {name}
    return any(shard in beside for shard in shards)
