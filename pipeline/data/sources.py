"""Collecting the memes of a command's INPUT: datasets, manifests, folder trees and image files."""

import json
import logging
import os
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.class_names import LIST_OF_NAMES
from memefuse.pipeline.data.columns import columns_for
from memefuse.pipeline.data.dataset import Dataset, Meme, Origin, as_post, manifest_paths
from memefuse.pipeline.data.forms import holds_dataset
from memefuse.pipeline.data.layout import split_name
from memefuse.pipeline.data.locating import NamedFolders
from memefuse.pipeline.data.media.source import Packed
from memefuse.pipeline.data.pictures import list_pictures, walk_files, warn_of_skipped_files
from memefuse.pipeline.data.reader import NO_LABELS, read_unlabelled
from memefuse.pipeline.data.sidecars import Sidecars
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.tables import SUFFIXES
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.data.text_column import POST, SIDECARS, TextColumn, check_kind
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.options import split_names
from memefuse.pipeline.paths import expand

log = logging.getLogger(__name__)

SPLIT = "new"
LIST_IN_MEMORY = 2**20  # Bytes.
SKIPPED_KEPT = 1000  # For the warning about a folder's other files.
ONLY_PICTURES = "--pictures scores a folder's pictures, and ignores its tables."
DATASET_SUFFIXES = (
    *SUFFIXES,
    *archives.SUFFIXES,
    *archives.SOLID_SUFFIXES,
    ".txt",
    ".toml",
    ".arrow",
)

Input = str | Path | Dataset
# A loose picture's name, its sidecar's text, and whether it lies outside its folder.
_Loose = tuple[str, str | None, bool]


class InputMemes:
    """The memes of several inputs in order. A folder's pictures are not held in memory."""

    def __init__(self, parts: Sequence["Sequence[Meme] | _PictureFolder"]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __iter__(self) -> Iterator[Meme]:
        return chain.from_iterable(self._parts)


def find_memes(
    inputs: Sequence[Input],
    text: str | None = None,
    split: Sequence[str] | None = None,
    pictures: bool = False,
    images: str | Path | None = None,
    id_column: str | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    split_column: str | None = None,
    text_is: str | None = None,
) -> tuple[InputMemes, list[Path]]:
    """Every meme in order, and the manifests that they came from."""
    columns = {"id": id_column, "image": image_column, "text": text_column, "split": split_column}
    chosen = {role: name for role, name in columns.items() if name is not None}
    splits = split_names(split)
    check_kind(text_is)
    parts: list[tuple[str, list[Meme] | _PictureFolder]] = []
    manifests: list[Path] = []
    for given in inputs:
        if isinstance(given, Dataset) and text_is:
            raise InputError("the dataset is read already. Give `text_is` to `read_dataset`.")
        found = (
            given if isinstance(given, Dataset) else _read(given, images, chosen, pictures, text_is)
        )
        name = str(given.path if isinstance(given, Dataset) else given)
        if isinstance(found, Dataset):
            manifests += manifest_paths(found)
            rest = [] if splits or found is given else _read_unlisted(found, name, images, text_is)
            parts.append((name, _with_distinct_ids([*_choose(found, splits), *rest])))
            continue
        if isinstance(found, _PictureFolder) and len(inputs) > 1:
            found.prefix = _as_prefix(name)
        parts.append(("", found))  # Its ids are paths already.
    memes = InputMemes(_keep_ids_apart(parts))
    if splits and not manifests:
        raise InputError("--split chooses among a dataset's splits, and no input is a dataset.")
    if text is not None:
        if len(memes) > 1 or manifests:
            raise InputError(
                "--text is one meme's text. Give it with one image, or use a manifest."
            )
        meme = next(iter(memes), Meme("text", SPLIT, None, None, None))
        meme = replace(meme, text=text, post=None)
        if meme.origin:  # The text takes the place of a sidecar.
            meme.origin.column = None
        memes = InputMemes([[as_post(meme) if text_is == POST else meme]])
    if not memes:
        raise InputError("nothing to score. Give a dataset, a manifest, a folder or image files.")
    return memes, manifests


class _PictureFolder:
    """The pictures in a folder tree. Their list is kept in a temporary file, and not in memory.

    So a picture that goes missing later keeps its row, and fails.
    """

    def __init__(
        self, folder: Path, images: str | Path | None, with_texts: bool, text_is: str | None
    ) -> None:
        self._count, self.prefix, self._loose = 0, "", _LooseMemes(folder, text_is)
        self._list = SpooledTemporaryFile(LIST_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._list.close)
        skipped, some = 0, list[Path]()
        readers: dict[Path, _PictureReader] = {}  # Of the folders from the top down to this one.
        for tree, path, is_picture in walk_files(folder, partial(Tree, folder)):
            if (reader := readers.get(path.parent)) is None:
                readers = {above: readers[above] for above in path.parents if above in readers}
                reader = readers[path.parent] = _PictureReader(tree, images)
            if is_picture:
                found = self._loose.add(reader.read(path, with_texts))
                self._list.write(json.dumps(found).encode() + b"\n")
                self._count += 1
            elif not (
                LIST_OF_NAMES.fullmatch(path.name)
                or (with_texts and reader.sidecars.is_sidecar(path))
            ):
                skipped += 1
                some += [path] if len(some) < SKIPPED_KEPT else []
        if not self._count:
            raise InputError(f"{folder} holds no pictures and no manifest.")
        warn_of_skipped_files(folder, some, skipped)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Meme]:
        self._list.seek(0)
        return (self._loose.meme(json.loads(line), self.prefix) for line in self._list)


class _PictureReader:
    def __init__(self, tree: Tree, images: str | Path | None) -> None:
        self.sidecars, self._folders = Sidecars(tree), NamedFolders(tree, images)
        self._root = tree.root

    def read(self, path: Path, with_text: bool = True) -> _Loose:
        text = self.sidecars.text(path) if with_text else None
        name = path.relative_to(self._root).as_posix()
        return name, text and normalise_text(text), self._folders.lack(path)


class _LooseMemes:
    """Makes memes of a folder's loose pictures, whose sidecars are one column."""

    def __init__(self, root: Path, text_is: str | None) -> None:
        self._root, self._column = root, TextColumn(SIDECARS, text_is)
        self._table = Table(root, [], [], unit="picture")

    def add(self, found: _Loose) -> _Loose:
        if text := found[1]:
            self._column.add(self._root / found[0], text)
        return found

    def meme(self, found: _Loose, prefix: str = "") -> Meme:
        (name, text, is_outside), origin = found, None
        if is_outside or text is not None:
            column = self._column if text else None
            origin = Origin(self._table, 0, {}, is_outside=is_outside, text=text, column=column)
        meme = Meme(prefix + name, SPLIT, self._root / name, text or None, None, origin)
        return as_post(meme) if self._column.kind == POST else meme


def _read(
    given: str | Path,
    images: str | Path | None,
    chosen: Mapping[str, str],
    pictures: bool,
    text_is: str | None,
) -> Dataset | list[Meme] | _PictureFolder:
    path = expand(given).absolute()
    if given == "" or not (path.exists() or path.is_symlink()):
        raise InputError(f"no file or folder {str(given)!r}. Check the name.")
    read = partial(read_unlabelled, path, images, text_is, **chosen, label=NO_LABELS)
    if not path.is_dir():
        is_dataset = path.name.lower().endswith(DATASET_SUFFIXES)
        return read() if is_dataset else [Meme(str(given), SPLIT, path, None, None)]
    if pictures or not holds_dataset(path, chosen):
        return _PictureFolder(path, images, not pictures, text_is)
    try:
        dataset = read()
    except InputError as error:
        raise InputError(f"{error} {ONLY_PICTURES}") from error
    log.info("%s: the memes are those of %s", given, listing(dataset.manifests))
    return dataset


def _read_unlisted(
    dataset: Dataset, name: str, images: str | Path | None, text_is: str | None
) -> list[Meme]:
    """A folder's pictures that its tables leave out, unless those make it a finished dataset."""
    if not expand(name).is_dir():
        return []
    tree, listed = Tree(dataset.path), {meme.image for meme in dataset.memes}
    listed |= {Path(os.path.normpath(path)) for path in listed if isinstance(path, Path)}
    if not (others := [p for p in list_pictures(tree, tree.root)[0] if p not in listed]):
        return []
    origins = [meme.origin for meme in dataset.memes if meme.origin]
    columns = columns_for(dataset.columns, "label", {})
    is_curated = dataset.splits != ["train"] or any(o.label(c) for c in columns for o in origins)
    is_curated |= any(isinstance(meme.image, Packed) for meme in dataset.memes)
    tables, count = listing(dataset.manifests), len(others)
    if len(dataset.splits) > 1 or (is_curated and len(dataset.memes) >= count):
        log.warning("pictures not in %s, and not scored: %d. %s", tables, count, ONLY_PICTURES)
        return []
    log.warning("pictures not in %s, which are scored too: %d", tables, count)
    reader, loose = _PictureReader(tree, images), _LooseMemes(tree.root, text_is)
    return [loose.meme(loose.add(reader.read(path))) for path in others]


def _keep_ids_apart(
    parts: Sequence[tuple[str, list[Meme] | _PictureFolder]],
) -> list[list[Meme] | _PictureFolder]:
    """If two inputs share an id, start each id of a dataset with the dataset's name."""
    names = [name for name, _ in parts]
    if len(parts) == 1 or not any(names):
        return [own for _, own in parts]
    uses = Counter(id_ for _, own in parts if isinstance(own, list) for id_ in {m.id for m in own})
    folders = (meme for _, own in parts if isinstance(own, _PictureFolder) for meme in own)
    is_shared = max(uses.values(), default=0) > 1 or any(meme.id in uses for meme in folders)
    apart = []
    for at, (name, own) in enumerate(parts):
        prefix = _as_prefix(f"{name}#{at + 1}" if name in names[:at] else name)
        apart.append([replace(m, id=prefix + m.id) for m in own] if name and is_shared else own)
    return apart


def _as_prefix(name: str) -> str:
    return f"{Path(name).as_posix()}/" if Path(name).parts else ""


def _with_distinct_ids(memes: list[Meme]) -> list[Meme]:
    """Put its split before each id, if two splits use one id for different memes."""
    if len({meme.id for meme in memes}) == len({(m.id, m.image, m.text, m.post) for m in memes}):
        return memes
    return [replace(meme, id=f"{meme.split}/{meme.id}") for meme in memes]


def _choose(dataset: Dataset, splits: Sequence[str] | None) -> list[Meme]:
    wanted = [split_name(split) for split in splits] if splits else dataset.splits
    for split in wanted:
        if split not in dataset.splits:
            raise InputError(
                f"--split: no split {split!r}. {dataset.path} has {listing(dataset.splits)}."
            )
    return [meme for meme in dataset.memes if meme.split in wanted]
