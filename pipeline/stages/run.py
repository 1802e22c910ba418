"""`run`: a plan as a function from memes to columns. It knows no disk and no dataset."""

from memefuse.features import ModelError
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.job import Compute, Job
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.plan import Plan

WITHOUT_OCR = "Or do without the memes that have no text: --ocr none."


class StageError(InputError):
    """A stage's model is unavailable. `done` has the outputs of the stages before it."""

    def __init__(self, message: str, done: Extraction, by_ocr: bool) -> None:
        super().__init__(message)
        self.done = done
        self.by_ocr = by_ocr  # Whether running without OCR might avoid the error.


def run(plan: Plan, hashed: HashedMemes, compute: Compute) -> Extraction:
    """Take the memes through each stage in turn. One that fails in a stage fails in its readers."""
    done = Extraction(plan.features, plan.stages, unavailable=dict(plan.unavailable))
    if plan.reads_text:
        try:
            hashed = _supply_texts(plan, hashed, compute, done)
        except ModelError as error:
            raise StageError(f"stage {OCR}: {error} {WITHOUT_OCR}", done, by_ocr=True) from error
    for name, stage in plan.stages.items():
        if name in done.outputs:  # OCR has read every picture already.
            continue
        lacked = [s.name for s, _ in stage.sources.values() if s.name in done.unavailable]
        if lacked:
            done.unavailable[name] = done.unavailable[lacked[0]]
            continue
        try:
            done.outputs[name] = compute(Job.of(stage, plan.sequences(name), hashed, done.outputs))
        except (ModelError, InputError) as error:
            message = f"stage {name}: {error}" if isinstance(error, ModelError) else str(error)
            if plan.keep_going:
                done.unavailable[name] = message
            elif isinstance(error, ModelError):
                raise StageError(message, done, bool(done.texts)) from error
            else:
                raise
    for output in done.outputs.values():
        done.add_failures(output.keys)
    if plan.raw_text:
        done.add_failures(hashed.text)
    return done


def _supply_texts(
    plan: Plan, hashed: HashedMemes, compute: Compute, done: Extraction
) -> HashedMemes:
    """The memes, with OCR's text for each that has a picture and no text."""
    bare = [row for row, meme in enumerate(hashed.memes) if meme.text is None and meme.image]
    if not bare or plan.ocr is None:
        return hashed
    # If it is named as a feature too, it reads every picture.
    rows = range(len(hashed.memes)) if OCR in plan.stages else bare
    some = hashed.of([hashed.memes[row] for row in rows])
    done.ocr = compute(Job.of(plan.stages.get(OCR) or plan.ocr.open(some), (), some, {}))
    if OCR in plan.stages:
        done.outputs[OCR] = done.ocr
    read = dict(zip(rows, done.ocr.texts("text"), strict=True))
    texts = {
        row: normalise_text(text) if isinstance(text := read[row], str) else text for row in bare
    }
    done.texts = {row: text for row, text in texts.items() if isinstance(text, str)}
    return hashed.with_texts(texts)
