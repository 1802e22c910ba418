"""Choosing the OCR engine, with fallbacks for an older cache and for a missing Tesseract."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import regex

from memefuse.features import OCR_ENGINES, ModelError
from memefuse.features.ocr import ByScript
from memefuse.features.ocr.engines import ILLEGIBLE, INSTALL_TESSERACT
from memefuse.pipeline.options import EXACT
from memefuse.pipeline.recipes import StageRecipe
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.stages.earlier import LegacyRows
from memefuse.pipeline.stages.inputs import Digests, Keys
from memefuse.pipeline.stages.stage import Stage, open_stage

log = logging.getLogger(__name__)

# RapidOCR takes Bengali letters for Chinese ones, or reads nothing, on most pictures with any.
MISREAD, MOST_MISREAD = regex.compile(r"\p{Han}|^$"), 0.2


def open_engine(recipe: StageRecipe, root: Path, digests: Digests, keep_earlier: bool) -> Stage:
    """Open the recipe's OCR stage for these memes. Without Tesseract, `auto` is RapidOCR alone.

    With `keep_earlier`, the texts that release 0.1.0 cached are used, if they are all there.
    """
    if not _is_default(recipe):
        return open_stage(OCR, recipe, root, EXACT)
    stage = None
    with suppress(ModelError):
        stage = open_stage(OCR, recipe, root, EXACT)
    if stage and _stored_keys(stage, digests):
        return stage
    for kind in ("tesseract", "rapidocr") if keep_earlier else ():
        with suppress(ModelError):
            if _is_worth_keeping(earlier := _open_other(kind, recipe, root), digests):
                log.info("%s: the texts that %s read are kept. --ocr auto reads anew.", OCR, kind)
                return earlier
    if stage and not stage.weights_absent:
        return stage
    level = logging.WARNING if stage else logging.INFO  # Warn if this cache has used Tesseract.
    cause = "Tesseract 5 with Bengali was not found, so only Latin letters are read"
    log.log(level, "%s: %s. %s", OCR, cause, INSTALL_TESSERACT)
    return _open_other("rapidocr", recipe, root)


def _is_worth_keeping(stage: Stage, digests: Digests) -> bool:
    if not (keys := _stored_keys(stage, digests)):
        return False
    if not os.access(stage.store.folder.parent, os.W_OK):
        return True
    texts = stage.read_stored(keys, "text").values()
    is_earlier = len(stage.read_stored(keys, ILLEGIBLE)) < len(texts)  # Later releases store it.
    return is_earlier and sum(bool(MISREAD.search(t)) for t in texts) < MOST_MISREAD * len(texts)


def _stored_keys(stage: Stage, digests: Digests) -> Keys | None:
    """The memes' row keys, or None if the cache lacks any."""
    return LegacyRows(digests).fallback_keys(stage, digests.keys_for(stage.extractor), ["text"])


def _is_default(recipe: StageRecipe) -> bool:
    return isinstance(recipe.extractor, ByScript) and recipe.extractor.model == ByScript().model


def _open_other(kind: str, recipe: StageRecipe, root: Path) -> Stage:
    extractor = OCR_ENGINES[kind](**recipe.extractor.model_dump(include={"size"}))
    return open_stage(OCR, replace(recipe, kind=kind, extractor=extractor), root, EXACT)
