"""`CachedFeatures` and `StageResult`: a dataset's cached features, and each stage's counts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from numpy.typing import NDArray

from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.stages.inputs import Keys, failures_in
from memefuse.pipeline.stages.stage import Stage


@dataclass(frozen=True)
class StageResult:
    """Row counts, failures and timings of one stage.

    `computed`, `cached` and `failed` add up to the number of memes that the stage was given.

    Attributes:
        computed: The number of rows that the model computed.
        cached: The number of memes whose row was in the cache. This includes the duplicates of a
            meme that was just computed.
        failures: Each meme that got no row, with the reason.
        seconds: The time spent in `load`, `read`, `infer` and `write`, summed over workers. Empty
            if no model ran.
    """

    computed: int
    cached: int
    failures: list[tuple[Meme, str]]
    seconds: Mapping[str, float] = field(default_factory=dict, compare=False)

    @property
    def failed(self) -> int:
        """The number of memes that got no row."""
        return len(self.failures)

    def merged_with(self, earlier: "StageResult | None") -> "StageResult":
        """Combine this result with that of an earlier pass over the stage in the same run.

        Args:
            earlier: The earlier pass's result, or None if there was none.

        Returns:
            A result in which the rows that the earlier pass computed count as `computed`, and not
            as `cached`. The timings are summed.
        """
        if earlier is None:
            return self
        again = min(earlier.computed, self.cached)
        seconds = {s: earlier.seconds.get(s, 0) + t for s, t in self.seconds.items()}
        return StageResult(
            self.computed + again, self.cached - again, self.failures, seconds or earlier.seconds
        )

    after = merged_with  #: Alias of `merged_with`.


@dataclass
class CachedFeatures:
    """A dataset's features in the cache. A row is a meme's position in the dataset."""

    features: list[Feature]
    stages: dict[str, Stage]
    keys: dict[str, dict[int, str]]  # By stage and row, for the rows that did not fail.
    results: dict[str, StageResult]
    failures: dict[int, str]  # By row, the first reason for its failure.
    unavailable: dict[str, str] = field(default_factory=dict)  # By stage, why it could not run.
    # OCR's results, for the memes that needed a text and had none.
    ocr: "CachedFeatures | None" = None
    texts: dict[int, str] = field(default_factory=dict)  # The texts that OCR read, by row.

    def read(self, feature: Feature, rows: Sequence[int]) -> NDArray[Any] | list[NDArray[Any]]:
        keys = [self.keys[feature.stage][row] for row in rows]
        return self.stages[feature.stage].store.read(keys, feature.column)

    def read_each(self, feature: Feature, rows: Sequence[int]) -> list[NDArray[Any]]:
        return list(self.read(feature, rows))

    def is_sequence(self, feature: Feature) -> bool:
        return feature.column in self.stages[feature.stage].extractor.sequences

    def add_failures(self, keys: Keys) -> None:
        for row, failure in failures_in(keys).items():
            self.failures.setdefault(row, failure.reason)

    def mark_unavailable(self, stage: str, reason: str) -> None:
        """Mark a stage as unavailable, and discard its results."""
        self.unavailable[stage] = reason
        self.results.pop(stage, None)
        self.keys.pop(stage, None)

    def with_texts(self, dataset: Dataset) -> Dataset:
        """The dataset with OCR's texts filled in, as the stages saw it."""
        return dataset.with_memes(
            replace(meme, text=self.texts[row]) if row in self.texts else meme
            for row, meme in enumerate(dataset.memes)
        )


def join_cached(parts: Sequence[CachedFeatures], sizes: Sequence[int]) -> CachedFeatures:
    """Concatenate several datasets' features, keeping those that all of them have."""

    def renumbered(each: Iterable[Mapping[int, str]]) -> dict[int, str]:
        pairs = zip(accumulate(sizes, initial=0), each, strict=False)
        return {start + row: value for start, own in pairs for row, value in own.items()}

    first = parts[0]
    stages = {n: stage for n, stage in first.stages.items() if all(n in p.stages for p in parts)}
    for stage in stages.values():  # The later datasets' rows were written after it was indexed.
        stage.store.refresh()
    return CachedFeatures(
        features=[f for f in first.features if all(f in part.features for part in parts)],
        stages=stages,
        keys={name: renumbered(part.keys.get(name, {}) for part in parts) for name in stages},
        results={},
        failures=renumbered(part.failures for part in parts),
        ocr=next((part.ocr for part in parts if part.ocr), None),
        texts=renumbered(part.texts for part in parts),
    )
