"""What the stages have stored for a dataset."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.stages.stage import Stage

log = logging.getLogger(__name__)

FAILURES_SHOWN = 20


@dataclass(frozen=True)
class StageResult:
    """What one stage did. `computed`, `cached` and `failed` add up to the number of its memes."""

    computed: int
    cached: int  # This includes the duplicates of a meme that was just computed.
    failures: list[tuple[Meme, str]]
    # Spent to "load", "read", "infer" and "write", summed over workers. Empty if no model ran.
    seconds: Mapping[str, float] = field(default_factory=dict, compare=False)

    @property
    def failed(self) -> int:
        return len(self.failures)


@dataclass
class CachedFeatures:
    """A dataset's features in the cache. A row is a meme's position in the dataset."""

    features: list[Feature]
    stages: dict[str, Stage]
    keys: dict[str, dict[int, str]]  # By stage and row, for the rows that did not fail.
    results: dict[str, StageResult]
    failures: dict[int, str]  # The first reason why each failed row failed.
    unavailable: dict[str, str] = field(default_factory=dict)  # Why each such stage did not run.
    ocr: "CachedFeatures | None" = None  # Of the memes that came without text, and needed one.
    texts: dict[int, str] = field(default_factory=dict)  # What it read of them.

    def read(self, feature: Feature, rows: Sequence[int]) -> NDArray[Any] | list[NDArray[Any]]:
        keys = [self.keys[feature.stage][row] for row in rows]
        return self.stages[feature.stage].store.read(keys, feature.column)

    def read_each(self, feature: Feature, rows: Sequence[int]) -> list[NDArray[Any]]:
        return list(self.read(feature, rows))

    def is_sequence(self, feature: Feature) -> bool:
        return feature.column in self.stages[feature.stage].extractor.sequences

    def add_failures(
        self, stage: str, dataset: Dataset, failed: dict[int, str], quiet: bool = False
    ) -> None:
        if not quiet:
            _report(stage, dataset, failed, self.failures)
        for row, reason in failed.items():
            self.failures.setdefault(row, reason)

    def with_texts(self, dataset: Dataset) -> Dataset:
        """The dataset as its stages saw it."""
        return dataset.with_memes(
            replace(meme, text=self.texts[row]) if row in self.texts else meme
            for row, meme in enumerate(dataset.memes)
        )


def _report(stage: str, dataset: Dataset, failed: dict[int, str], told: dict[int, str]) -> None:
    """Warn of each failure, unless an earlier stage has `told` of the same one."""
    if len(failed) == len(dataset.memes):
        first = dataset.memes[0].id
        raise InputError(f"stage {stage}: no meme is usable. The first, {first}: {failed[0]}.")
    new = [(row, reason) for row, reason in failed.items() if told.get(row) != reason]
    for row, reason in new[:FAILURES_SHOWN]:
        log.warning("%s: meme %s failed: %s", stage, dataset.memes[row].id, reason)
    if len(new) > FAILURES_SHOWN:
        more = len(new) - FAILURES_SHOWN
        log.warning("%s: %d more failed; `memefuse features --json` lists all", stage, more)
