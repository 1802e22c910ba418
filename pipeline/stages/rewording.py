"""The features that memes would have with other words, computed in memory and never cached."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.stages.cached import CachedFeatures
from memefuse.pipeline.stages.models import Models
from memefuse.pipeline.stages.stage import Stage

Reworded = dict[Feature, list[NDArray[Any]]]


def reworded_features(
    cached: CachedFeatures, models: Models, row: int, texts: Sequence[str]
) -> Reworded:
    """Each feature of the meme in `row`, once for each text in place of its own.

    A stage that looks at the picture keeps its cached row.
    """
    changed: dict[str, dict[str, list[NDArray[Any]]]] = {}

    def column(stage: str, name: str) -> list[NDArray[Any]]:
        if stage in changed:
            return changed[stage][name]
        return cached.read_each(Feature(stage, name), [row]) * len(texts)

    wanted = {*cached.features}
    wanted |= {
        Feature(s.name, c) for each in cached.stages.values() for s, c in each.sources.values()
    }
    for stage in cached.stages.values():  # Each comes after those that it reads.
        reads_text = stage.extractor.reads_own("text")
        follows = any(source.name in changed for source, _ in stage.sources.values())
        if (reads_text or follows) and "image" not in stage.extractor.reads:
            parts: dict[str, Sequence[Any]] = {"text": texts} if reads_text else {}
            parts |= {part: column(s.name, name) for part, (s, name) in stage.sources.items()}
            memes = [
                dict(zip(parts, own, strict=True)) for own in zip(*parts.values(), strict=True)
            ]
            sequences = [n for n in stage.extractor.sequences if Feature(stage.name, n) in wanted]
            changed[stage.name] = _encode(stage, models, sequences, memes)
    return {feature: column(*feature) for feature in cached.features}


def _encode(
    stage: Stage, models: Models, sequences: list[str], memes: list[dict[str, Any]]
) -> dict[str, list[NDArray[Any]]]:
    stage.require_weights()
    encoder, device = models.get(stage, sequences)
    notes, size = encoder.notes.copy(), encoder.batch_size or device.batch_size
    batches = [encoder(memes[start : start + size]) for start in range(0, len(memes), size)]
    encoder.notes.clear()  # They count the user's memes, and these are not.
    encoder.notes.update(notes)
    return {
        name: [np.asarray(row) for batch in batches for row in batch[name]] for name in batches[0]
    }
