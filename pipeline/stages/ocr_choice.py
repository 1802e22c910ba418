"""Where the default OCR engine gives way: to a cache from before it, and without Tesseract."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import regex

from memefuse.features import OCR_ENGINES, ModelError
from memefuse.features.ocr import ByScript
from memefuse.features.ocr.engines import ILLEGIBLE, INSTALL_TESSERACT
from memefuse.pipeline.options import EXACT
from memefuse.pipeline.recipes import StageRecipe
from memefuse.pipeline.stages.inputs import Digests, Keys
from memefuse.pipeline.stages.stage import Stage, open_stage

log = logging.getLogger(__name__)

# RapidOCR takes Bengali letters for Chinese ones, or reads nothing, on most pictures with any.
MISREAD, MOST_MISREAD = regex.compile(r"\p{Han}|^$"), 0.2


def open_engine(name: str, recipe: StageRecipe, root: Path, digests: Digests) -> Stage:
    """The recipe's engine for these memes. Without Tesseract, `auto` is RapidOCR alone."""
    if not _is_default(recipe):
        return open_stage(name, recipe, root, EXACT)
    with suppress(ModelError):
        stage = open_stage(name, recipe, root, EXACT)
        if not stage.weights_absent or _has_all(stage, digests.keys_for(stage.extractor)):
            return stage
    log.info("%s: Bengali is not read, since Tesseract is absent. %s", name, INSTALL_TESSERACT)
    return open_stage(name, _with_engine(recipe, "rapidocr"), root, EXACT)


def open_earlier_engine(
    name: str, recipe: StageRecipe, root: Path, digests: Digests
) -> Stage | None:
    """The engine by which release 0.1.0 read all these memes, if it did and knew their script."""
    for stage in _earlier_engines(name, recipe, root) if _is_default(recipe) else ():
        keys = digests.keys_for(stage.extractor)
        # Every later release stores that column.
        if _has_all(stage, keys) and not stage.read_stored(keys, ILLEGIBLE):
            texts = stage.read_stored(keys, "text").values()
            if sum(bool(MISREAD.search(text)) for text in texts) < MOST_MISREAD * len(texts):
                log.info("%s: an earlier release's texts are kept. --ocr auto reads anew.", name)
                return stage
    return None


def _earlier_engines(name: str, recipe: StageRecipe, root: Path) -> Iterator[Stage]:
    for kind in ("tesseract", "rapidocr"):
        with suppress(ModelError):
            yield open_stage(name, _with_engine(recipe, kind), root, EXACT)


def _is_default(recipe: StageRecipe) -> bool:
    return isinstance(recipe.extractor, ByScript) and recipe.extractor.model == ByScript().model


def _with_engine(recipe: StageRecipe, kind: str) -> StageRecipe:
    settings = recipe.extractor.model_dump(include={"size"})
    return replace(recipe, kind=kind, extractor=OCR_ENGINES[kind](**settings))


def _has_all(stage: Stage, keys: Keys) -> bool:
    missing = stage.store.missing((key for key in keys if isinstance(key, str)), ["text"])
    return {*missing} <= stage.store.failures.keys()
