"""Collecting the memes of a command's INPUT: datasets, manifests, folder trees and image files."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.dataset import Dataset, Meme
from memefuse.pipeline.data.forms import holds_dataset
from memefuse.pipeline.data.layout import split_name
from memefuse.pipeline.data.pictures import list_pictures, warn_of_skipped_files
from memefuse.pipeline.data.reader import NO_LABELS, read_unlabelled
from memefuse.pipeline.data.sidecars import Sidecars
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
    memes: list[Meme] = []
    manifests: list[Path] = []
    for source in sources:
        found = source if isinstance(source, Dataset) else _read(source, images, chosen, pictures)
        if isinstance(found, list) and len(sources) > 1 and expand(str(source)).is_dir():
            found = [replace(meme, id=(Path(str(source)) / meme.id).as_posix()) for meme in found]
        if isinstance(found, Dataset):
            root = found.path if found.path.is_dir() else found.path.parent
            manifests += [root / name for name in found.manifests]
            found = _choose(found, splits)
        memes += found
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
        return _read_folder(path, with_texts=not pictures)
    try:
        dataset = read()
    except InputError as error:
        raise InputError(f"{error} {ONLY_PICTURES}") from error
    tables = listing(dataset.manifests)
    log.info("%s: the memes are those of %s", source, tables)
    loose = list_pictures(Tree(dataset.path), dataset.path)[0]
    if others := {*loose} - {meme.image for meme in dataset.memes}:
        log.warning(
            "pictures not in %s, and not scored: %d. %s", tables, len(others), ONLY_PICTURES
        )
    return dataset


def _read_folder(folder: Path, with_texts: bool) -> list[Meme]:
    sidecars = Sidecars(tree := Tree(folder))
    found, others = list_pictures(tree, folder)
    if not found:
        raise InputError(f"{folder} holds no pictures and no manifest.")
    texts = [sidecars.text(path) if with_texts else None for path in found]
    warn_of_skipped_files(
        folder, sidecars.without_sidecars(found, others) if with_texts else others
    )
    return [
        Meme(path.relative_to(folder).as_posix(), SPLIT, path, text and normalise_text(text), None)
        for path, text in zip(found, texts, strict=True)
    ]


def _choose(dataset: Dataset, splits: Sequence[str] | None) -> list[Meme]:
    wanted = [split_name(split) for split in splits] if splits else dataset.splits
    for split in wanted:
        if split not in dataset.splits:
            raise InputError(
                f"--split: no split {split!r}. {dataset.path} has {listing(dataset.splits)}."
            )
    return [meme for meme in dataset.memes if meme.split in wanted]
