"""Sidecar files, which share a picture's name and hold its text, class or JSON record."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.columns import has_column
from memefuse.pipeline.data.formats.limits import (
    LONGEST_LINE,
    MB,
    MOST_BYTES,
    check_text,
    read_manifest,
)
from memefuse.pipeline.data.media.source import Packed
from memefuse.pipeline.data.pictures import EXTENSIONS, has_picture_suffix
from memefuse.pipeline.data.tables import decode_text, parse_json
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)

KINDS = ("txt", "cls", "json")
# Four numbers or more, perhaps with a class's name at either end: YOLO, KITTI, DOTA and the like.
_NUMBER = r"-?(?:\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?"
_BOX = re.compile(rf"(?i)(?:[\w-]++ )?{_NUMBER}(?: {_NUMBER}){{3,}}+(?: [\w#-]++(?: \d)?)?")


def holds_boxes(text: str) -> bool:
    """Whether a text is an annotation tool's list of boxes, which may start with their number."""
    lines = (
        " ".join(line.replace(",", " ").split()) for line in text.lstrip("\ufeff").splitlines()
    )
    boxes = [line for line in lines if line]
    boxes = boxes[1:] if boxes[1:] and boxes[0].isdecimal() else boxes
    return bool(boxes) and all(map(_BOX.fullmatch, boxes))


def pair_up(names: Iterable[str], by_key: bool = False) -> dict[str, dict[str, str]]:
    """For each picture of a folder that has any, its sidecars by kind: `a.txt` or `a.jpg.txt`.

    `by_key` also pairs names that agree up to their first dot, as WebDataset does.
    """
    names = list(names)
    by_base: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        base, _, kind = name.rpartition(".")
        if kind.lower() in KINDS:
            by_base[base][kind.lower()] = name
            if by_key:
                key, _, field = base.partition(".")  # As in 7.label.txt and 7.caption.txt
                kind = "cls" if kind == "txt" and has_column([field], "label") else kind.lower()
                if kind not in by_base[f"{key}/"] or has_column([field], "text"):
                    by_base[f"{key}/"][kind] = name
    pairs = {}
    for name in filter(has_picture_suffix, names if by_base else ()):
        stem, key = name.rpartition(".")[0], name.partition(".")[0] + "/"
        own = by_base.get(stem, {}) | by_base.get(name, {})
        if own := (by_base.get(key, {}) if stem == key[:-1] or not own else {}) | own:
            pairs[name] = own
    return pairs


class Sidecars:
    """Finds and reads the sidecars of the pictures in a tree."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._folders: dict[Path, dict[str, dict[str, str]]] = {}
        self._used: dict[Path, set[str]] = {}
        self._size = 0  # Bytes read so far. Together they get a manifest's size limit.

    def names(self, picture: Path) -> dict[str, str]:
        if (folder := picture.parent) not in self._folders:
            self._folders[folder] = pair_up(
                self._tree.entries(folder), self._tree.is_in_tar(folder)
            )
        return self._folders[folder].get(picture.name, {})

    def is_extra(self, picture: Path) -> bool:
        """Whether a picture is an extra field of a WebDataset sample, as 7.mask.png is of 7.jpg."""
        key, _, fields = picture.stem.partition(".")
        own = self.names(picture).values()
        if not (fields and own) or any(name.startswith(f"{picture.stem}.") for name in own):
            return False
        return any(f"{key}.{end}" in self._tree.entries(picture.parent) for end in EXTENSIONS)

    def is_sidecar(self, file: Path) -> bool:
        """Whether a file is the sidecar of a picture beside it."""
        if (folder := file.parent) not in self._used:
            self.names(file)
            self._used[folder] = {n for own in self._folders[folder].values() for n in own.values()}
        return file.name in self._used[folder]

    def text(self, picture: Path, kind: str = "txt") -> str | None:
        if not (name := self.names(picture).get(kind)):
            return None
        source = self._tree.source(path := picture.with_name(name))
        size = (
            source.size
            if isinstance(source, Packed)
            else source.is_file() and source.stat().st_size
        )
        self._size += size
        if size > LONGEST_LINE or self._size > MOST_BYTES:
            raise InputError(
                f"{path}: a file beside a picture may have {LONGEST_LINE // MB} MB, and all of "
                f"them {MOST_BYTES // MB} MB. Keep only the meme's text and labels in it."
            )
        try:
            text = decode_text(path, read_manifest(path, source))
        except InputError as error:
            log.warning("%s Its picture is read without it.", error)
            return None
        if kind == "txt" and holds_boxes(text):
            return None
        if kind != "json":
            check_text(text, str(path))
        return text

    def record(self, picture: Path) -> dict[str, Any]:
        """A picture's JSON sidecar. Empty if it has none, or if that is not an object."""
        if not (text := self.text(picture, "json")):
            return {}
        try:
            record = parse_json(text, picture.with_name(self.names(picture)["json"]))
        except InputError as error:
            log.warning("%s Its picture is read without it.", error)
            return {}
        return record if isinstance(record, dict) else {}
