"""`inspect`: a dataset's statistics and problems, found without any model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from memefuse.pipeline.data.agreement import count_votes
from memefuse.pipeline.data.dataset import Dataset, Meme
from memefuse.pipeline.data.media.checking import Checked, check_pictures
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.placeholders import describe_placeholder, find_placeholders
from memefuse.pipeline.data.spreadsheets import rounding_hint
from memefuse.pipeline.data.word_statistics import compare_labels, count_words
from memefuse.pipeline.workers import progress_bar


def inspect(dataset: Dataset, *, kappa: Sequence[str] | None = None) -> dict[str, Any]:
    """Count a dataset's memes, labels and words, and list its problems.

    Every picture is decoded, and no model is loaded.

    Args:
        dataset: The dataset to inspect.
        kappa: The names of two label columns, to measure their agreement by Cohen's kappa.

    Returns:
        The dictionary that `memefuse inspect --json` prints. It has `dataset`, `memes`,
        `manifests`, `classes`, the counts for each of the `splits`, and `problems`, each with an
        `id`, `split`, `problem` and `detail`. It also has `kappa` if that was asked for, and
        `votes` if several annotators labelled some memes.

    Raises:
        InputError: If `kappa` does not name two columns with comparable labels.
    """
    agreement = {} if kappa is None else {"kappa": compare_labels(dataset, kappa)}
    if votes := count_votes(dataset.memes):
        agreement["votes"] = votes
    paths = list(dict.fromkeys(meme.image for meme in dataset.memes if meme.image))
    checks = (c.digest if isinstance(c, Checked) else c for c in check_pictures(paths))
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
        if meme.text is None and has_texts:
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
        found |= (meme.origin and meme.origin.faults) or {}
        problems += [
            {"id": meme.id, "split": meme.split, "problem": problem, "detail": detail}
            for problem, detail in found.items()
        ]

    by_split = defaultdict(list)
    for meme in dataset.memes:
        by_split[meme.split].append(meme)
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
        **count_words(memes, classes),
    }
