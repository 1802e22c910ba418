"""Reading and indexing the judged memes of `--known`, also those whose pictures were deleted."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memefuse.cache.keys import KEY_LENGTH
from memefuse.cache.memo import recall_values
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.decisions import KEY, key_start, picture_part
from memefuse.pipeline.data.media.source import FailedFetch
from memefuse.pipeline.data.reader import read_judged
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.matching import KnownMemes, SketchedMemes
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.stages.keys import last_digests
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.posts import Posts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged:
    """One reading of the judged memes."""

    ids: Sequence[str]
    labels: Sequence[int | None]
    classes: Sequence[str]
    index: KnownMemes
    count: int  # Of those that can be found.

    def describe(self, row: int, similarity: float) -> dict[str, Any]:
        name = None if (label := self.labels[row]) is None else self.classes[label]
        described = {"id": self.ids[row], "label": label, "label_name": name}
        return described | {"similarity": round(similarity, 4)}


def index_judged(path: Path, options: Options) -> Judged:
    root, memes, classes = cache_root(options.cache), list[Meme](), tuple[str, ...]()
    if not path.is_dir() or any(path.glob("[!.]*")):  # A team starts with no decisions.
        if not (dataset := read_judged(path)).has("image"):
            raise InputError(f"{path} has no pictures, so no upload could be a copy of its memes.")
        # Beside labelled memes, one with no label awaits its verdict.
        labelled = [meme for meme in dataset.memes if meme.label is not None]
        separate = Posts(recipe_for(options).ocr, root, options).separate
        memes, classes = [*map(separate, labelled or dataset.memes)], dataset.classes
    deleted = _recall_deleted(memes, root, path)
    memes = [memes[row] for row in sorted(range(len(memes)), key=deleted.__contains__)]
    known = SketchedMemes(memes, options, path, [*deleted.values()])
    if failed := [m.id for m, n in zip(memes, known.sketches.numbers, strict=True) if n < 0]:
        log.warning(
            "known memes whose pictures cannot be read, and are not in the cache: %d (%s)",
            *(len(failed), listing(failed, 3)),
        )
    log.info("Known memes: %d", count := len(memes) - len(failed))
    labels = [meme.label for meme in memes]
    return Judged([meme.id for meme in memes], labels, classes, KnownMemes(known, labels), count)


def _recall_deleted(memes: Sequence[Meme], root: Path, dataset: Path) -> dict[int, str]:
    """By row, the digests of the pictures that are gone. A site deletes what it finds hateful."""
    gone = {
        row: meme
        for row, meme in enumerate(memes)
        if isinstance(meme.image, FailedFetch)
        or (isinstance(meme.image, Path) and not os.path.exists(meme.image))  # noqa: PTH110
    }
    # A decision has the start of its picture's digest, and a table's row only its path.
    keys = [meme.origin.label(KEY) if meme.origin else None for meme in gone.values()]
    seen = {key_start(own): own[:KEY_LENGTH] for own in (recall_values(root) if any(keys) else ())}
    by_path = last_digests([meme.image for meme in gone.values()], root, dataset) if gone else []
    found = (
        seen.get(picture_part(key)) if key else own for key, own in zip(keys, by_path, strict=True)
    )
    return {row: digest for row, digest in zip(gone, found, strict=True) if digest}
