"""Reporting pictures whose writing system the OCR engine cannot read."""

from collections.abc import Sequence

from memefuse.features.ocr.engines import ILLEGIBLE, Ocr
from memefuse.pipeline.data import Meme
from memefuse.pipeline.errors import listing
from memefuse.pipeline.stages.inputs import Keys
from memefuse.pipeline.stages.stage import Stage


def find_illegible(stage: Stage, keys: Keys, memes: Sequence[Meme]) -> list[str]:
    """The ids of the memes with too much illegible text. Release 0.1.0's rows do not record it."""
    if not isinstance(engine := stage.extractor, Ocr):
        return []
    shares, rows = stage.read_stored(keys, ILLEGIBLE), zip(memes, keys, strict=True)
    return [meme.id for meme, key in rows if shares.get(key, 0) > engine.most_illegible]


def describe_illegible(stage: Stage, ids: Sequence[str]) -> str | None:
    if not (ids and isinstance(engine := stage.extractor, Ocr)):
        return None
    return (
        f"pictures whose text seems to be in a script that {stage.signature['extractor']} does not "
        f"know, and so is lost or garbled: {len(ids)} ({listing(ids, 3)}). {engine.other_engines()}"
    )
