"""Reading the picture families, texts and image embeddings by which memes are grouped.

They are read whichever features a variant uses, so that all variants get the same groups.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from memefuse.classifiers.blocks import Floats
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.dataset import given_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.matching import Families, Kin
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import Feature, Recipe
from memefuse.pipeline.stages.extract import fill_cache, read_texts
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.keys import HashedMemes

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


def find_kin(
    dataset: Dataset, hashed: HashedMemes, test: str | None, options: Options
) -> list[Kin]:
    """Each meme's kin. `dataset` is as it was before OCR."""
    memes = [*zip(hashed.pictures, dataset.memes, strict=True)]
    families = find_families(memes, test, options, dataset.path)
    return [families.kin_of(picture, given_text(meme)) for picture, meme in memes]


def read_grouping_inputs(
    dataset: Dataset, recipe: Recipe, options: Options, hashed: HashedMemes, cached: Extraction
) -> tuple[Dataset, Floats | None, list[str]]:
    """The dataset with OCR's texts, its image embeddings, and a warning for each that is missing.

    An unreadable picture gets an embedding of zeros, which is similar to no other.
    """
    dataset, embeddings, lacking = cached.with_texts(dataset), None, {}
    if recipe.ocr and not cached.ocr and any(m.text is None and m.image for m in dataset.memes):
        log.info("reading the pictures' texts, to keep copies together. --ocr none skips that.")
        try:
            dataset = read_texts(dataset, recipe, options)
        except InputError as error:
            lacking["the text on their pictures"] = str(error)
    stage = recipe.stages.get(IMAGE_EMBEDDING.stage)
    if dataset.has("image"):
        reason = f"the recipe has no stage {IMAGE_EMBEDDING.stage} with an embedding."
        if stage and IMAGE_EMBEDDING.column in stage.extractor.vectors:
            if IMAGE_EMBEDDING.stage not in (*cached.outputs, *cached.unavailable):
                log.info(
                    "reading the stage %s, to keep look-alikes together", IMAGE_EMBEDDING.stage
                )
                cached = fill_cache(
                    dataset,
                    recipe,
                    [str(IMAGE_EMBEDDING)],
                    options,
                    hashed=hashed,
                    keep_going=True,
                )
            reason = cached.unavailable.get(IMAGE_EMBEDDING.stage, "")
        if reason:
            lacking["look-alike pictures"] = reason
        else:
            values = np.asarray(
                cached.read(IMAGE_EMBEDDING, rows := [*cached.keys[IMAGE_EMBEDDING.stage]])
            )
            embeddings = np.zeros((len(dataset.memes), values.shape[1]), values.dtype)
            embeddings[rows] = values
    template = "Memes are not grouped by {}, so the scores may be too high. The cause: {}"
    return dataset, embeddings, [template.format(*pair) for pair in lacking.items()]
