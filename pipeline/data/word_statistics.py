"""Word statistics and Cohen's kappa for a dataset, as the MUTE paper reports them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from memefuse.classifiers.words import split_words
from memefuse.pipeline.data.dataset import Dataset, Meme
from memefuse.pipeline.data.labels import fold_label, meaning
from memefuse.pipeline.data.text import SCRIPTS, fold
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

MOST_PAIRED = 50  # Classes compared by Jaccard index. The number of pairs is quadratic.


def count_words(memes: Sequence[Meme], classes: Sequence[str]) -> dict[str, Any]:
    """Script counts, word counts overall and per class, and the classes' vocabulary overlap."""
    texts = [(meme, meme.script, split_words(meme.text)) for meme in memes if meme.text]
    scripts = Counter(meme.script for meme in memes)
    by_label = defaultdict(list)
    for text in texts:
        by_label[text[0].label].append(text)
    parts = [by_label[index] for index in range(len(classes))]
    sizes = Counter(meme.label for meme in memes)
    paired = sorted(sorted(range(len(classes)), key=lambda index: -sizes[index])[:MOST_PAIRED])
    vocabularies = {i: {word for _, _, words in parts[i] for word in words} for i in paired}
    return {
        "scripts": {script: scripts[script] for script in SCRIPTS},
        "words": _count(texts),
        "words_per_class": [_count(part) for part in parts],
        "jaccard": [
            {"classes": [classes[i], classes[j]], "index": _jaccard(a, b)}
            for (i, a), (j, b) in combinations(vocabularies.items(), 2)
        ],
        "jaccard_left_out": len(classes) - len(paired),
    }


def _jaccard(a: set[str], b: set[str]) -> float | None:
    shared = len(a & b)
    return shared / (len(a) + len(b) - shared) if a and b else None


def _count(texts: Sequence[tuple[Meme, str, list[str]]]) -> dict[str, Any]:
    lengths = [len(words) for _, _, words in texts]
    return {
        "texts": len(texts),
        "code_mixed": sum(script == "mixed" for _, script, _ in texts),
        "words": sum(lengths),
        "unique_words": len({word for _, _, words in texts for word in words}),
        "longest": max(lengths, default=None),
        "mean_length": sum(lengths) / len(lengths) if lengths else None,
    }


def compare_labels(dataset: Dataset, columns: Sequence[str]) -> dict[str, Any]:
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
