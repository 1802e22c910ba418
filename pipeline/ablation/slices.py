"""Slices: the subsets of the scored memes on which a report also scores its variants."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.pipeline.data.dataset import Meme
from memefuse.pipeline.evaluation.design import Design

FEWEST_MEMES = 5  # A column's value needs this many memes to be a slice.
MOST_VALUES = 12
LONGEST_VALUE = 60
AGREEMENT = ("all annotators agree", "annotators disagree")

Slice = tuple[str, str, Integers]  # Its kind, its value, and its positions among the scored memes.


def find_slices(design: Design, show_memes: bool) -> Iterator[Slice]:
    """Yield the slices. Without `show_memes`, values are numbered, since they may quote a meme."""
    memes = [design.memes[index] for index in design.scored]
    yield from _by_value("script", [meme.script for meme in memes], fewest=1)
    leakage = design.leakage
    kinds = {"exact duplicate": leakage.exact, "near duplicate": leakage.near}
    for name, flags in {**kinds, "a like picture": leakage.picture}.items():
        if flags.any():
            yield "seen in training", name, np.flatnonzero(flags)
    agreement = [len(meme.votes) > 1 and AGREEMENT[len(set(meme.votes)) > 1] for meme in memes]
    yield from _by_value("agreement", agreement, fewest=1)
    for column in design.dataset.columns:
        if any(agreement) and column == design.dataset.reading.get("label_column"):
            continue  # Here the second item of a label is another vote, not the target of the hate.
        cells = [meme.origin and meme.origin.label(column, item=1) for meme in memes]
        if _is_metadata(cells, memes):
            for number, (_, value, own) in enumerate(_by_value(column, cells, FEWEST_MEMES), 1):
                yield column, value if show_memes else f"value {number}", own


def _by_value(kind: str, values: Sequence[Hashable], fewest: int) -> Iterator[Slice]:
    for value, count in Counter(filter(None, values)).most_common(MOST_VALUES):
        if count >= fewest:
            rows = np.flatnonzero([each == value for each in values])
            yield kind, str(value)[:LONGEST_VALUE], rows


def _is_metadata(cells: Sequence[str | None], memes: Sequence[Meme]) -> bool:
    """Whether a column varies, and does not just repeat the text, picture, label or split."""
    if all(_is_content(cell, meme) for cell, meme in zip(cells, memes, strict=True) if cell):
        return False
    for part in ("label", "split"):
        own = [getattr(meme, part) for meme in memes]
        if len({*zip(cells, own, strict=True)}) == len({*cells}) == len({*own}):
            return False
    return len(set(cells)) > 1


def _is_content(cell: str, meme: Meme) -> bool:
    stem = meme.image and meme.image.stem
    return cell == meme.text or bool(stem and stem.casefold() in cell.casefold())
