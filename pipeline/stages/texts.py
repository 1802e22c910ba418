"""Filling in missing texts by OCR, before the other stages run."""

from collections.abc import Sequence

from memefuse.features import ModelError
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.stages.inputs import Unreadable
from memefuse.pipeline.stages.plan import Plan
from memefuse.pipeline.stages.scheduler import Scheduler, StageError, Step

OCR_TEXT = Feature(OCR, "text")
ADVICE = "Or do without the memes that have no text: --ocr none."


def supply_texts(scheduler: Scheduler, steps: Sequence[Step]) -> None:
    """Give the scheduler's memes the texts that they lack, by running `steps` on OCR."""
    dataset, cached = scheduler.dataset, scheduler.cached
    rows = [row for row, meme in enumerate(dataset.memes) if meme.text is None and meme.image]
    if not rows or scheduler.plan.open_ocr is None:
        return
    bare, plan = dataset.with_memes(dataset.memes[row] for row in rows), Plan([OCR_TEXT])
    digests = scheduler.digests.of(bare)
    try:
        plan.add(stage := scheduler.plan.open_ocr(digests), OCR_TEXT.column)
        reader = Scheduler(plan, bare, digests, scheduler.compute)
        reader.take_all(*steps)
        texts = reader.read_texts(stage, OCR_TEXT.column).texts
    except (ModelError, StageError) as error:
        cause = error.__cause__ if isinstance(error, StageError) else error
        raise StageError(f"stage {OCR}: {cause} {ADVICE}", cached, by_ocr=True) from error
    cached.ocr = reader.cached
    scheduler.warnings |= reader.warnings
    found = _by_row(rows, texts)
    cached.texts = {row: text for row, text in found.items() if isinstance(text, str)}
    scheduler.digests.supply_texts(found)
    scheduler.earlier.read_ocr = lambda: _by_row(rows, reader.earlier.texts(stage, OCR_TEXT.column))
    scheduler.dataset = cached.with_texts(dataset)


def _by_row(rows: Sequence[int], texts: Sequence[str | Unreadable]) -> dict[int, str | Unreadable]:
    found = zip(rows, texts, strict=True)
    return {row: normalise_text(text) if isinstance(text, str) else text for row, text in found}
