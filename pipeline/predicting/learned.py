"""Finding the memes that runs learned from by their content, whatever they are named now."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.dataset import given_text
from memefuse.pipeline.evaluation.duplicates import DuplicateIndex, Flags, find_similar_texts
from memefuse.pipeline.matching import Families, Kin
from memefuse.pipeline.options import cache_root
from memefuse.pipeline.predicting.labelled import LabelledRun
from memefuse.pipeline.runs.reference import LONGEST_TEXT
from memefuse.pipeline.stages.fill import read_texts
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.plan import recipe_for


class Seen(NamedTuple):
    """A meme that a run learned from."""

    picture: str | None  # Its digest.
    text: str | None
    is_by_ocr: bool


class LearnedMemes:
    """A search of a dataset for what some runs learned from. Flags have an entry for each meme."""

    def __init__(self, runs: Sequence[LabelledRun], dataset: Dataset) -> None:
        self.dataset, self._options = dataset, runs[0].model.options
        self.pictures = HashedMemes.of_dataset(dataset, cache_root(self._options.cache)).pictures
        # A run keeps only its pictures' digests, so sketches come from the cache or the dataset.
        known = {seen.picture for run in runs for seen in recorded_memes(run) if seen.picture}
        self.absent = known - {*self.pictures}
        memes = zip(self.pictures, dataset.memes, strict=True)
        self.families = Families(dict.fromkeys(self.absent)).plus(
            memes, self._options, dataset.path
        )
        texts = (_cut(given_text(meme)) for meme in dataset.memes)
        self.kin = [*map(self.families.kin_of, self.pictures, texts)]

    @cached_property
    def memes(self) -> Sequence[Meme]:
        """The memes, with OCR's text for those that have none."""
        recipe, memes = recipe_for(self._options), self.dataset.memes
        if recipe.ocr and any(meme.text is None and meme.image for meme in memes):
            return read_texts(self.dataset, recipe, self._options).memes
        return memes

    def seen_at(self, flags: Flags) -> list[Seen]:
        return [
            Seen(self.pictures[row], _cut(self.memes[row].text), self.kin[row].text is None)
            for row in np.flatnonzero(flags).tolist()
        ]

    def training_copies(self, run: LabelledRun) -> Flags:
        """Whether each meme is one of the run's training memes, or an edited copy of one."""
        if run.training is None or run.training.pictures is not None:
            return self.copies(run, training_memes(run))
        # Earlier releases stored no digests, so a meme with no text goes by its id.
        ids = plain_ids([meme["id"] for meme in run.training.memes if not meme["text"]])
        named: Flags = np.array([not meme.text and meme.id in ids for meme in self.memes], bool)
        return named | has_text(self.memes, run.training_texts)

    def copies(self, run: LabelledRun, seen: Sequence[Seen]) -> Flags:
        """Whether each meme is a copy of a `seen` one, in the parts that the run reads."""
        reads, by_picture = run.model.reads, defaultdict[str | None, list[Kin]](list)
        for picture, text, is_by_ocr in seen:
            own = self.families.kin_of(picture, text if "text" in reads and not is_by_ocr else None)
            if own.copies:
                by_picture[own.copies].append(own)
        found = np.array([any(map(k.is_copy_of, by_picture[k.copies])) for k in self.kin], bool)
        if seen and "image" not in reads:
            found |= has_text(self.memes, [each.text for each in seen if each.text])
        return found

    def duplicates(self, run: LabelledRun, seen: Sequence[Seen]) -> Flags:
        """The `copies`, and the near duplicates that `train` counts: a template with like words."""
        count = len(self.kin)
        if not seen:
            return np.zeros(count, bool)
        texts = [*(_cut(meme.text) for meme in self.memes), *(each.text for each in seen)]
        pictures = [*self.pictures, *(each.picture for each in seen)]
        kin = [self.families.kin_of(s.picture, None if s.is_by_ocr else s.text) for s in seen]
        memes = [Meme("", "", None, text, None) for text in texts]
        index = DuplicateIndex(memes, pictures, [*self.kin, *kin], None)
        leakage = index.leakage([(np.arange(count, len(memes)), np.arange(count))])
        return leakage.exact | leakage.near | self.copies(run, seen)


def training_memes(run: LabelledRun) -> list[Seen]:
    """Empty if the run keeps no digests of their pictures."""
    if not (run.training and run.training.pictures):
        return []
    pairs = zip(run.training.memes, run.training.pictures, strict=True)
    return [Seen(picture, meme["text"], is_by_ocr) for meme, (picture, is_by_ocr) in pairs]


def recorded_memes(run: LabelledRun) -> list[Seen]:
    """Its training memes, and its validation memes unless an earlier release trained it."""
    validation = (run.training and run.training.validation) or ()
    return training_memes(run) + [Seen(own, text, by_ocr) for (own, by_ocr), text in validation]


def plain_ids(ids: Sequence[str]) -> set[str]:
    """A run's ids as a dataset may have them. A run on several datasets has DATASET/ID."""
    return {name for each in ids for name in (each, each.partition("/")[2])}


def has_text(memes: Sequence[Meme], texts: Sequence[str]) -> Flags:
    """Whether each meme has nearly the words of one of a run's texts."""
    return find_similar_texts([_cut(meme.text) for meme in memes], texts)


def _cut(text: str | None) -> str | None:
    return text and text[:LONGEST_TEXT]
