"""Reading pictures with no manifest: plain, in a folder per class, or with WebDataset sidecars."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memefuse.cache import digest_json
from memefuse.pipeline.data import archives
from memefuse.pipeline.data.class_names import LIST_OF_NAMES
from memefuse.pipeline.data.columns import find_column, has_column
from memefuse.pipeline.data.image_folder import USUAL_NAMES
from memefuse.pipeline.data.labels import is_unlabelled, meaning
from memefuse.pipeline.data.layout import ROLES, SPLIT_WORDS, is_shard_record, split_order
from memefuse.pipeline.data.media.source import Packed
from memefuse.pipeline.data.pictures import list_pictures, warn_of_skipped_files
from memefuse.pipeline.data.rows import Row, read_rows
from memefuse.pipeline.data.sidecars import Sidecars, pair_up
from memefuse.pipeline.data.table import PictureCell, table_from_dicts
from memefuse.pipeline.data.table_files import TableFiles, digest_rows
from memefuse.pipeline.data.tables import SUFFIXES
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

BY_FOLDERS = "the folders' names"  # Used in place of a manifest's name.
_SHARD = re.compile(r"\d{5,}|.*\d.*\.(tar|zip)", re.IGNORECASE)


def has_records(path: Path, files: TableFiles) -> bool:
    pairs = (pair for _, names in files.tree.walk(path) for pair in pair_up(names).values())
    return any("json" in pair for pair in pairs)


def read(path: Path, files: TableFiles) -> list[Row]:
    tree, sidecars = files.tree, Sidecars(files.tree)
    pictures, others = list_pictures(tree, path)
    if tree.opens_archives:  # Loose pictures illustrate a README, or are unpacked copies.
        kept = {
            p for p in pictures if isinstance(tree.source(p), Packed) and not sidecars.is_extra(p)
        }
        others += [picture for picture in pictures if picture not in kept]
        pictures = [picture for picture in pictures if picture in kept]
    if not pictures:
        for other in others:
            archives.refuse_solid_archive(other)
        raise InputError(
            f"{path} holds no manifest and no pictures. Add a file ending in {listing(SUFFIXES)}."
        )
    has_sidecars = any(map(sidecars.names, pictures))
    others = [o for o in others if not (sidecars.is_sidecar(o) or LIST_OF_NAMES.fullmatch(o.name))]
    warn_of_skipped_files(
        path, [o for o in others if not is_shard_record(o.name, tree.entries(o.parent))]
    )

    rows = [_read_sample(picture, sidecars) for picture in pictures]
    names = [picture.relative_to(path).parts for picture in pictures]
    roles = {"image": "image"} | _fill_from_folders(rows, names, path, files)
    for row, picture, name in zip(rows, pictures, names, strict=True):
        row["image"] = PictureCell("/".join(name), tree.source(picture))
    table = table_from_dicts(path, enumerate(rows, 1), "picture")
    table.roles.update(roles)
    if has_sidecars:
        files.digests["the files beside the pictures"] = digest_rows(table)
    else:
        listed = [(n, {**row, "image": row["image"].name}) for n, row in table.rows]
        files.digests[BY_FOLDERS] = digest_json(listed)
    found = list(read_rows(table, "train", files.chosen))
    # Shards are in the order of their names, which would put test before train.
    return sorted(found, key=lambda row: split_order(row.split)) if roles.get("id") else found


def _read_sample(picture: Path, sidecars: Sidecars) -> dict[str, Any]:
    row = {"image": None} | sidecars.record(picture)
    if (text := sidecars.text(picture)) is not None:
        row["text" if row.get("text") is None else "txt"] = text
    if (label := sidecars.text(picture, "cls")) is not None:
        row["cls"] = label
    return row


def _fill_from_folders(
    rows: list[dict[str, Any]], names: Sequence[Sequence[str]], path: Path, files: TableFiles
) -> dict[str, str]:
    """Fill in missing labels and splits from folder names. Returns `{"id": column}` or `{}`."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    splits, labels = read_folder_names(names, path.name if files.tree.opens_archives else "")
    if has_column(header, "label") or "cls" in header:
        # Folder names fill gaps only if they clearly mean hateful or not.
        labels = [label if meaning(label) is not None else "" for label in labels]
        labels = [row.pop("cls", label) for row, label in zip(rows, labels, strict=True)]
    elif any(labels) and files.has_classes and "label" not in files.chosen:
        log.warning("%s has no manifest, so each picture's label is its folder's name", path)
    for role, values in (("label", labels), ("split", splits)):
        column = find_column(header, role, files.chosen, str(path)) or role
        for row, value in zip(rows, values, strict=True):
            row[column] = value if row.get(column) in (None, "") else row[column]
    if "text" in header:  # Some samples may have only their record's caption.
        for row in (row for row in rows if "text" not in row):
            row["text"] = row.get("caption")
    own = find_column(header, "id", files.chosen, str(path))
    is_shards = len(header) > 1 and files.tree.is_in_tar(path.joinpath(*names[0]))
    if not (own or is_shards or "key" in header):
        return {}
    pairs = list(zip(rows, names, strict=True))
    keys = [row.get(own or "key", name[-1].partition(".")[0]) for row, name in pairs]
    is_unique = len(set(zip(map(str, keys), splits, strict=True))) == len(rows)
    if is_unique and own:
        return {"id": own}
    for (row, name), key in zip(pairs, keys, strict=True):
        row["key"] = key if is_unique else "/".join(name)
    return {"id": "key"}


def read_folder_names(names: Sequence[Sequence[str]], top: str = "") -> tuple[list[str], list[str]]:
    """Each picture's split and label, from CLASS/, SPLIT/CLASS/ or CLASS/SPLIT/.

    A picture outside any class folder gets an empty label. If there is only one class, all do.
    `top` is the name of the archive that holds them all, which may give their split.
    """
    default = _parse_folders([top])[0] or "train"
    parsed = {own: _parse_folders(own) for own in dict.fromkeys(tuple(name[:-1]) for name in names)}
    folders = [own for _, own in parsed.values() if own and not any(map(_is_no_class, own))]
    levels = enumerate(zip(*folders, strict=False))
    depth = next((depth for depth, level in levels if len(set(level)) > 1), 0)
    splits, labels = [], []
    for name in names:
        split, own = parsed[tuple(name[:-1])]
        # A folder named hateful or not is the class, whatever source or batch folder holds it.
        told = [f for f in own if not f.isdecimal() and meaning(f) is not None]
        told = told or [*filter(_is_no_class, own)]
        splits.append(split or default)
        labels.append([*told[-1:], *own[depth:], ""][0])
    classes = {label for label in set(labels) if label and not _is_no_class(label)}
    # Beside unlabelled pictures, one folder is a class if its name leaves no doubt.
    is_told = len(set(labels) - {""}) > 1 and None not in map(meaning, classes)
    return splits, [y if y in classes and (is_told or len(classes) > 1) else "" for y in labels]


def _is_no_class(folder: str) -> bool:
    return is_unlabelled(folder, is_folder=True)


def _parse_folders(folders: Sequence[str]) -> tuple[str | None, list[str]]:
    """The split that a picture's folders name, and their names without the split words."""
    splits, others = [], []
    for folder in folders:
        words = fold(archives.stem(folder)).split()
        if is_shard := _SHARD.fullmatch(folder):
            words = re.sub(r"\d+", " ", " ".join(words)).split()
        if roles := [word for word in words if word in ROLES]:
            splits.append("_".join([roles[0], *({"seen", "unseen"} & set(words))]))
            words = [word for word in words if word not in SPLIT_WORDS | USUAL_NAMES]
        name = " ".join(words)
        others += [name] if name and (not is_shard or meaning(name) is not None) else []
    # A folder such as images/ is no class, unless nothing else is.
    return next(iter(splits), None), [name for name in others if name not in USUAL_NAMES] or others
