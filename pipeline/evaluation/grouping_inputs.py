"""Reading the picture families, texts and image embeddings by which memes are grouped.

They are read whichever features a variant uses, so that all variants get the same groups.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.dataset import given_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.duplicates import DuplicateIndex
from memefuse.pipeline.evaluation.splits import Splits
from memefuse.pipeline.matching import Families
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import Feature, Recipe
from memefuse.pipeline.stages.extract import fill_cache, read_texts
from memefuse.pipeline.stages.extraction import Extraction

log = logging.getLogger(__name__)

IMAGE_EMBEDDING = Feature("image", "embedding")  # Its cosine similarity finds look-alikes.


def find_families(
    memes: Sequence[tuple[str | None, Meme]], test: str | None, options: Options, folder: Path
) -> Families:
    """The families of memes, each after its picture's digest. The split `test` is added last."""
    families = Families()
    for is_test in (False, True):
        part = ((picture, meme) for picture, meme in memes if (meme.split == test) == is_test)
        families = families.plus(part, options, folder)
    return families


def read_index(
    splits: Splits, extracted: Extraction, recipe: Recipe, options: Options
) -> tuple[Dataset, DuplicateIndex, list[str]]:
    """The dataset with OCR's texts, its index, and a warning for each input that is missing."""
    dataset, hashed, lacking = extracted.with_texts(splits.dataset), splits.hashed, {}
    given = [*zip(hashed.pictures, splits.dataset.memes, strict=True)]
    families = find_families(given, splits.names.get("test"), options, dataset.path)
    kin = [families.kin_of(picture, given_text(meme)) for picture, meme in given]
    if recipe.ocr and not extracted.ocr and any(m.text is None and m.image for m in dataset.memes):
        log.info("reading the pictures' texts, to keep copies together. --ocr none skips that.")
        try:
            dataset = read_texts(dataset, recipe, options)
        except InputError as error:
            lacking["the text on their pictures"] = str(error)
    (name, column), embeddings = IMAGE_EMBEDDING, None
    if dataset.has("image"):
        reason = f"the recipe has no stage {name} with an embedding."
        if name in recipe.stages and column in recipe.stages[name].extractor.vectors:
            if name not in (*extracted.outputs, *extracted.unavailable):
                log.info("reading the stage %s, to keep look-alikes together", name)
                names = [str(IMAGE_EMBEDDING)]
                extracted = fill_cache(dataset, recipe, names, options, hashed, keep_going=True)
            reason = extracted.unavailable.get(name, "")
        if reason:
            lacking["look-alike pictures"] = reason
        else:  # An unreadable picture gets zeros, which are similar to no other embedding.
            rows = [r for r, key in enumerate(extracted.outputs[name].keys) if isinstance(key, str)]
            values = np.asarray(extracted.read(IMAGE_EMBEDDING, rows))
            embeddings = np.zeros((len(dataset.memes), values.shape[1]), values.dtype)
            embeddings[rows] = values
    template = "Memes are not grouped by {}, so the scores may be too high. The cause: {}"
    index = DuplicateIndex(dataset.memes, hashed.pictures, kin, embeddings)
    return dataset, index, [template.format(*pair) for pair in lacking.items()]
