"""Collecting the memes of a command's INPUT: datasets, manifests, folder trees and image files."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.columns import columns_for
from memefuse.pipeline.data.dataset import Dataset, Meme, Origin, manifest_paths
from memefuse.pipeline.data.forms import holds_dataset
from memefuse.pipeline.data.layout import split_name
from memefuse.pipeline.data.media.source import Packed
from memefuse.pipeline.data.outside import NamedFolders
from memefuse.pipeline.data.pictures import list_pictures, warn_of_skipped_files
from memefuse.pipeline.data.reader import NO_LABELS, read_unlabelled
from memefuse.pipeline.data.sidecars import Sidecars
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.tables import SUFFIXES
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand

log = logging.getLogger(__name__)

SPLIT = "new"
ONLY_PICTURES = "--pictures scores a folder's pictures, and ignores its tables."
DATASET_SUFFIXES = (
    *SUFFIXES,
    *archives.SUFFIXES,
    *archives.SOLID_SUFFIXES,
    ".txt",
    ".toml",
    ".arrow",
)

Source = str | Path | Dataset


def gather(
    sources: Sequence[Source],
    text: str | None,
    splits: Sequence[str] | None,
    images: str | Path | None,
    columns: Mapping[str, str | None],
    pictures: bool,
) -> tuple[list[Meme], list[Path]]:
    """Every meme in order, and the manifests that they came from."""
    chosen = {role: name for role, name in columns.items() if name is not None}
    parts: list[tuple[str, list[Meme]]] = []
    manifests: list[Path] = []
    for source in sources:
        found = source if isinstance(source, Dataset) else _read(source, images, chosen, pictures)
        name = str(source.path if isinstance(source, Dataset) else source)
        if isinstance(found, Dataset):
            manifests += manifest_paths(found)
            rest = [] if splits or found is source else _read_unlisted(found, name, images)
            found = _with_distinct_ids([*_choose(found, splits), *rest])
        elif not expand(name).is_dir():
            name = ""  # A picture's id is its path already.
        elif len(sources) > 1:
            found, name = _prefixed(found, name), ""
        parts.append((name, found))
    memes = _merge(parts)
    if splits and not manifests:
        raise InputError("--split chooses among a dataset's splits, and no input is a dataset.")
    if text is not None:
        if len(memes) > 1 or manifests:
            raise InputError(
                "--text is one meme's text. Give it with one image, or use a manifest."
            )
        memes = [replace(memes[0], text=text) if memes else Meme("text", SPLIT, None, text, None)]
    if not memes:
        raise InputError("nothing to score. Give a dataset, a manifest, a folder or image files.")
    return memes, manifests


def _read(
    source: str | Path, images: str | Path | None, chosen: Mapping[str, str], pictures: bool
) -> Dataset | list[Meme]:
    path = expand(source).absolute()
    if source == "" or not (path.exists() or path.is_symlink()):
        raise InputError(f"no file or folder {str(source)!r}. Check the name.")
    read = partial(read_unlabelled, path, images, **chosen, label=NO_LABELS)
    if not path.is_dir():
        is_dataset = path.name.lower().endswith(DATASET_SUFFIXES)
        return read() if is_dataset else [Meme(str(source), SPLIT, path, None, None)]
    if pictures or not holds_dataset(path, chosen):
        return _read_folder(path, images, with_texts=not pictures)
    try:
        dataset = read()
    except InputError as error:
        raise InputError(f"{error} {ONLY_PICTURES}") from error
    log.info("%s: the memes are those of %s", source, listing(dataset.manifests))
    return dataset


def _read_unlisted(dataset: Dataset, name: str, images: str | Path | None) -> list[Meme]:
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
    return _as_memes(others, tree, images, with_texts=True)


def _read_folder(folder: Path, images: str | Path | None, with_texts: bool) -> list[Meme]:
    found, others = list_pictures(tree := Tree(folder), folder)
    if not found:
        raise InputError(f"{folder} holds no pictures and no manifest.")
    warn_of_skipped_files(
        folder, Sidecars(tree).without_sidecars(found, others) if with_texts else others
    )
    return _as_memes(found, tree, images, with_texts)


def _as_memes(
    pictures: Sequence[Path], tree: Tree, images: str | Path | None, with_texts: bool
) -> list[Meme]:
    sidecars, folders, memes = Sidecars(tree), NamedFolders(tree, images), []
    outside = Origin(Table(tree.root, [], [], unit="picture"), 0, {}, is_outside=True)
    for path in pictures:
        name = path.relative_to(tree.root).as_posix()
        text = sidecars.text(path) if with_texts else None
        origin = outside if folders.lack(path) else None
        memes.append(Meme(name, SPLIT, path, text and normalise_text(text), None, origin))
    return memes


def _merge(parts: Sequence[tuple[str, list[Meme]]]) -> list[Meme]:
    """The memes of all inputs. If two inputs share an id, each id starts with its input's name."""
    uses = Counter(id_ for _, own in parts for id_ in {meme.id for meme in own})
    is_shared, names = max(uses.values(), default=0) > 1, [name for name, _ in parts]
    memes = []
    for at, (name, own) in enumerate(parts):
        prefix = f"{name}#{at + 1}" if name and name in names[:at] else name
        memes += _prefixed(own, prefix) if is_shared else own
    return memes


def _prefixed(memes: Sequence[Meme], name: str) -> list[Meme]:
    start = f"{Path(name).as_posix()}/" if Path(name).parts else ""
    return [replace(meme, id=start + meme.id) for meme in memes]


def _with_distinct_ids(memes: list[Meme]) -> list[Meme]:
    """Put its split before each id, if two splits use one id for different memes."""
    if len({meme.id for meme in memes}) == len({(m.id, m.image, m.text) for m in memes}):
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
