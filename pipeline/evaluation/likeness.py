"""What memes are grouped by. It is read whatever a variant reads, so that all have one grouping."""

import logging
from dataclasses import replace

import numpy as np

from memefuse.classifiers.blocks import Floats
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import Feature, Recipe
from memefuse.pipeline.stages.extract import CachedFeatures, fill_cache
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.runner import OCR_TEXT

log = logging.getLogger(__name__)

LIKENESS = Feature("image", "embedding")  # Its cosine finds pictures that are alike.


def read_likeness(
    dataset: Dataset, recipe: Recipe, options: Options, digests: Digests, cached: CachedFeatures
) -> tuple[Dataset, Floats | None, list[str]]:
    """The memes with OCR's texts, their pictures' embeddings, and a warning for what is lacking.

    A picture that cannot be read has an embedding of zeros, which is like no other.
    """
    dataset, embeddings, lacking = cached.with_texts(dataset), None, {}
    bare = [row for row, meme in enumerate(dataset.memes) if meme.text is None and meme.image]
    if bare and recipe.ocr and not cached.ocr:
        log.info("reading the pictures' texts, to keep copies together. --ocr none skips that.")
        part = dataset.with_memes(dataset.memes[row] for row in bare)
        read = fill_cache(part, recipe, [OCR_TEXT.stage], options, keep_going=True)
        if rows := [*read.keys.get(OCR_TEXT.stage, ())]:
            texts = zip(rows, read.read(OCR_TEXT, rows), strict=True)
            found = {bare[row]: normalise_text(str(text)) for row, text in texts}
            dataset = replace(cached, texts=found).with_texts(dataset)
        else:
            lacking["the text on their pictures"] = read.unavailable[OCR_TEXT.stage]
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
