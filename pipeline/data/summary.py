"""`inspect`: a dataset's problems, and its statistics as the MUTE paper reports them."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, repeat
from typing import Any

from memefuse.classifiers.words import split_words
from memefuse.pipeline.data.damage import describe_placeholder, find_placeholders, rounding_hint
from memefuse.pipeline.data.dataset import Dataset, Meme, written_text
from memefuse.pipeline.data.labels import fold_label, meaning
from memefuse.pipeline.data.media.decoders import check_pictures
from memefuse.pipeline.data.media.source import ImageError
from memefuse.pipeline.data.table import group_by
from memefuse.pipeline.data.text import SCRIPTS, fold
from memefuse.pipeline.data.votes import count_votes
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

MOST_PAIRED = 50  # Classes compared by Jaccard index. The number of pairs is quadratic.


def inspect(dataset: Dataset, *, kappa: Sequence[str] | None = None) -> dict[str, Any]:
    """Count a dataset's memes, labels and words, and list its problems.

    Every picture is decoded, and no model is loaded.

    Args:
        dataset: The dataset to inspect.
        kappa: Two label columns, such as two annotators'. Adds their agreement and Cohen's kappa.

    Returns:
        The dictionary that `memefuse inspect --json` prints. It has `dataset`, `memes`,
        `manifests`, `classes`, the counts for each of the `splits`, and `problems`, each with an
        `id`, `split`, `problem` and `detail`. It also has `kappa` if that was asked for, and
        `votes` if several annotators labelled some memes.

    Raises:
        InputError: If `kappa` does not name two columns with comparable labels.
    """
    agreement = {} if kappa is None else {"kappa": _compare_labels(dataset, kappa)}
    if votes := count_votes(dataset.memes):
        agreement["votes"] = votes
    paths = list(dict.fromkeys(meme.image for meme in dataset.memes if meme.image))
    checks = check_pictures(paths)
    shown = progress_bar("checking", len(paths), "image", iterable=checks, delay=1, leave=False)
    images = dict(zip(paths, shown, strict=True))

    has_images, has_texts = dataset.has("image"), dataset.has("text")
    labelled_splits = {meme.split for meme in dataset.memes if meme.label is not None}
    labelled_splits |= {"train"} if labelled_splits else set()  # Only others' may be withheld.
    digests = [images[meme.image] if meme.image else None for meme in dataset.memes]
    placeholders = {
        id(meme): detail
        for own in find_placeholders(dataset.memes, digests)
        for meme, detail in zip(own, repeat(describe_placeholder(own)))
    }
    first_copies: dict[object, Meme] = {}
    problems = []
    for meme, image in zip(dataset.memes, digests, strict=True):
        found = {}
        if isinstance(image, ImageError):
            rounding = meme.image and rounding_hint(meme.image.name)
            is_missing = rounding and str(image).startswith("no image file")
            found["unusable image"] = f"{image}. {rounding}" if is_missing else str(image)
        elif image is None and has_images:
            found["no image"] = "the manifest gives no image"
        if written_text(meme) is None and has_texts and not meme.post:
            found["no text"] = "the manifest gives no text"
        if meme.label is None and (meme.votes or meme.split in labelled_splits):
            problem = "tied votes" if meme.votes else "no label"
            found[problem] = "it is left out of training and of metrics"
        if not found and (image or meme.text):
            twin = first_copies.setdefault((image, meme.text), meme)
            if twin.split != meme.split:
                found["copy in another split"] = f"the same as {twin.id} in {twin.split}"
            if None not in (twin.label, meme.label) and twin.label != meme.label:
                found["copy with another label"] = f"the same as {twin.id} in {twin.split}"
        if id(meme) in placeholders:
            found["placeholder image"] = placeholders[id(meme)]
        found |= (meme.origin and meme.origin.problems) or {}
        problems += [
            {"id": meme.id, "split": meme.split, "problem": problem, "detail": detail}
            for problem, detail in found.items()
        ]

    by_split = group_by(dataset.memes, lambda meme: meme.split)
    return {
        "dataset": dataset.name,
        "memes": len(dataset.memes),
        "manifests": list(dataset.manifests),
        "classes": list(dataset.classes),
        "splits": {split: _count(memes, dataset.classes) for split, memes in by_split.items()},
        **agreement,
        "problems": problems,
    }


def _count(memes: Sequence[Meme], classes: Sequence[str]) -> dict[str, Any]:
    labels = Counter(meme.label for meme in memes)
    return {
        "memes": len(memes),
        "with_image": sum(meme.image is not None for meme in memes),
        "with_text": sum(bool(meme.text) for meme in memes),
        "per_class": [labels[index] for index in range(len(classes))],
        "unlabelled": labels[None],
        **_count_words(memes, classes),
    }


def _count_words(memes: Sequence[Meme], classes: Sequence[str]) -> dict[str, Any]:
    """Script counts, word counts overall and per class, and the classes' vocabulary overlap."""
    texts = [(meme, meme.script, split_words(meme.text)) for meme in memes if meme.text]
    scripts = Counter(meme.script for meme in memes)
    by_label = group_by(texts, lambda text: text[0].label)
    parts = [by_label.get(index, []) for index in range(len(classes))]
    sizes = Counter(meme.label for meme in memes)
    paired = sorted(sorted(range(len(classes)), key=lambda index: -sizes[index])[:MOST_PAIRED])
    vocabularies = {i: {word for _, _, words in parts[i] for word in words} for i in paired}
    return {
        "scripts": {script: scripts[script] for script in SCRIPTS},
        "words": _count_texts(texts),
        "words_per_class": [_count_texts(part) for part in parts],
        "jaccard": [
            {"classes": [classes[i], classes[j]], "index": _jaccard(a, b)}
            for (i, a), (j, b) in combinations(vocabularies.items(), 2)
        ],
        "jaccard_left_out": len(classes) - len(paired),
    }


def _jaccard(a: set[str], b: set[str]) -> float | None:
    shared = len(a & b)
    return shared / (len(a) + len(b) - shared) if a and b else None


def _count_texts(texts: Sequence[tuple[Meme, str, list[str]]]) -> dict[str, Any]:
    lengths = [len(words) for _, _, words in texts]
    return {
        "texts": len(texts),
        "code_mixed": sum(script == "mixed" for _, script, _ in texts),
        "words": sum(lengths),
        "unique_words": len({word for _, _, words in texts for word in words}),
        "longest": max(lengths, default=None),
        "mean_length": sum(lengths) / len(lengths) if lengths else None,
    }


def _compare_labels(dataset: Dataset, columns: Sequence[str]) -> dict[str, Any]:
    """Cohen's kappa over the memes that have a label in both of two columns."""
    from sklearn.metrics import cohen_kappa_score

    if isinstance(columns, str) or len(set(map(fold, columns))) != 2 or len(columns) != 2:
        raise InputError("--kappa needs two different columns, as in --kappa first,second.")
    for column in columns:
        dataset.require_column(column, "--kappa")
    rows = [[meme.origin.label(c) for c in columns] for meme in dataset.memes if meme.origin]
    pairs = [(fold_label(a), fold_label(b)) for a, b in rows if a and b]
    if not pairs:
        raise InputError(f"{dataset.path}: no meme has a label in both of {listing(columns)}.")
    first, second = map(list, zip(*pairs, strict=True))
    if all(map(_is_plain_binary, (first, second))):  # One may say `hate` where the other says `1`.
        first, second = ([str(meaning(label)) for label in each] for each in (first, second))
    elif set(first) != set(second):
        problem = (
            f"{dataset.path}: {columns[0]!r} has {listing(sorted(set(first)))}, and "
            f"{columns[1]!r} has {listing(sorted(set(second)))}."
        )
        if set(first).isdisjoint(second):
            raise InputError(f"{problem} Give both the same labels.")
        log.warning("%s Labels that are spelt differently count as disagreement.", problem)
    return {
        "columns": list(columns),
        "memes": len(pairs),
        "agreement": sum(a == b for a, b in zip(first, second, strict=True)) / len(pairs),
        # With one label throughout, all agreement is by chance, and kappa is 0 / 0.
        "kappa": float(cohen_kappa_score(first, second)) if len({*first, *second}) > 1 else None,
    }


def _is_plain_binary(labels: Sequence[str]) -> bool:
    """Whether each label says hateful or not, with no grades that merging would lose."""
    meanings = {meaning(label) for label in set(labels)}
    return None not in meanings and len(meanings) == len(set(labels))
