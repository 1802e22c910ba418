"""What memes are grouped by. It is read whatever a variant reads, so that all have one grouping."""

import logging

import numpy as np

from memefuse.classifiers.blocks import Floats
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import Feature, Recipe
from memefuse.pipeline.stages.extract import CachedFeatures, fill_cache, read_texts
from memefuse.pipeline.stages.inputs import Digests

log = logging.getLogger(__name__)

LIKENESS = Feature("image", "embedding")  # Its cosine finds pictures that are alike.


def read_likeness(
    dataset: Dataset, recipe: Recipe, options: Options, digests: Digests, cached: CachedFeatures
) -> tuple[Dataset, Floats | None, list[str]]:
    """The memes with OCR's texts, their pictures' embeddings, and a warning for what is lacking.

    A picture that cannot be read has an embedding of zeros, which is like no other.
    """
    dataset, embeddings, lacking = cached.with_texts(dataset), None, {}
    if recipe.ocr and not cached.ocr and any(m.text is None and m.image for m in dataset.memes):
        log.info("reading the pictures' texts, to keep copies together. --ocr none skips that.")
        try:
            dataset = read_texts(dataset, recipe, options)
        except InputError as error:
            lacking["the text on their pictures"] = str(error)
    stage = recipe.stages.get(LIKENESS.stage)
    if dataset.has("image"):
        reason = f"the recipe has no stage {LIKENESS.stage} with an embedding."
        if stage and LIKENESS.column in stage.extractor.vectors:
            if LIKENESS.stage not in (*cached.results, *cached.unavailable):
                log.info("reading the stage %s, to keep look-alikes together", LIKENESS.stage)
                cached = fill_cache(
                    dataset, recipe, [str(LIKENESS)], options, digests=digests, keep_going=True
                )
            reason = cached.unavailable.get(LIKENESS.stage, "")
        if reason:
            lacking["look-alike pictures"] = reason
        else:
            values = np.asarray(cached.read(LIKENESS, rows := [*cached.keys[LIKENESS.stage]]))
            embeddings = np.zeros((len(dataset.memes), values.shape[1]), values.dtype)
            embeddings[rows] = values
    told = "Memes are not grouped by {}, so the scores may be too high. The cause: {}"
    return dataset, embeddings, [told.format(*pair) for pair in lacking.items()]
