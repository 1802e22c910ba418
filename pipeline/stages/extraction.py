"""`Extraction`: the columns and the failures that running a plan gave."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import CAPTION
from memefuse.features.regions.base import RegionSource
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.stages.job import Output, Rows, Work
from memefuse.pipeline.stages.keys import Failure, Keys, View
from memefuse.pipeline.stages.stage import Stage


@dataclass(frozen=True)
class StageResult:
    """Row counts, failures and timings of one stage.

    `computed`, `cached` and `failed` add up to the number of memes that the stage was given.

    Attributes:
        computed: The number of memes for which the model computed a row.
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


@dataclass
class Findings:
    """What the stages found in one meme."""

    captions: dict[str, str] = field(default_factory=dict)
    # Highest score first. A `box` is left, top, right and bottom, as shares of the picture's sides.
    objects: list[dict[str, Any]] = field(default_factory=list)
    sentiment: dict[str, dict[str, float]] = field(default_factory=dict)


@dataclass
class Extraction:
    """Some memes' features, in memory or in the cache.

    A row is a meme's position among them, and holds its first view. All further views follow.
    """

    features: list[Feature]
    stages: dict[str, Stage]
    count: int  # Of the memes.
    outputs: dict[str, Output] = field(default_factory=dict)  # Of the stages that could run.
    failures: dict[int, str] = field(default_factory=dict)  # By row, its first reason.
    unavailable: dict[str, str] = field(default_factory=dict)  # By stage, why it could not run.
    ocr: Output | None = None  # For the memes that needed a text and had none.
    texts: dict[int, str] = field(default_factory=dict)  # The texts that OCR read, by row.
    views: dict[int, View] = field(
        default_factory=dict
    )  # By row, but for memes as they were given.
    unread: dict[int, str] = field(default_factory=dict)  # By row, why some of a meme is unread.

    @property
    def results(self) -> dict[str, StageResult]:
        """Each stage's counts, after those of OCR if it supplied texts."""
        results = {}
        for name, output in (({OCR: self.ocr} if self.ocr else {}) | self.outputs).items():
            failures = output.failures
            # A row is counted for the first meme that has it.
            first = dict(zip(reversed(output.keys), reversed(output.owners), strict=True))
            computed = len({first[key] for key in output.work.computed} - failures.keys())
            failed = [(output.memes[row], reason) for row, reason in failures.items()]
            good = output.count - len(failed)
            results[name] = StageResult(computed, good - computed, failed, output.work.seconds)
        return results

    def read(self, feature: Feature, rows: Sequence[int]) -> NDArray[Any] | list[NDArray[Any]]:
        output = self.outputs[feature.stage]
        return output.rows.read([str(output.keys[row]) for row in rows], feature.column)

    def read_each(self, feature: Feature, rows: Sequence[int]) -> list[NDArray[Any]]:
        return list(self.read(feature, rows))

    def is_sequence(self, feature: Feature) -> bool:
        return feature.column in self.stages[feature.stage].extractor.sequences

    def further(self, memes: Iterable[int]) -> list[int]:
        """The rows of these memes' further views."""
        wanted = {*memes}
        return [
            row for row, view in self.views.items() if row >= self.count and view.meme in wanted
        ]

    def with_texts(self, dataset: Dataset) -> Dataset:
        """The dataset with OCR's texts filled in, as the stages saw it."""
        return dataset.with_memes(
            replace(meme, text=self.texts[row]) if row in self.texts else meme
            for row, meme in enumerate(dataset.memes)
        )

    def findings(self, row: int) -> Findings:
        """One meme's captions, detected objects and sentiment, for explanations."""
        found = Findings()
        for name, output in self.outputs.items():
            extractor, legend = output.stage.extractor, output.rows.legend
            classes = legend.get("classes")

            def read(column: str, name: str = name) -> Any:
                return np.asarray(self.read(Feature(name, column), [row])[0]).tolist()

            if isinstance(extractor, RegionSource) and not found.objects:
                width, height = read("size")
                detected = zip(*map(read, ("classes", "scores", "boxes")), strict=True)
                found.objects = [
                    {
                        "name": classes[kind] if classes and 0 <= kind < len(classes) else "",
                        "score": score,
                        "box": np.divide(box, [width, height] * 2).tolist(),
                    }
                    for kind, score, box in detected
                ]
            elif CAPTION in extractor.details:
                found.captions[name] = read(CAPTION)
            elif "logits" in extractor.vectors and classes:
                logits = np.array(read("logits"))
                # Multi-label classes get a sigmoid each, and others a softmax.
                is_each = legend.get("multi_label")
                total = np.logaddexp(0, logits) if is_each else np.logaddexp.reduce(logits)
                shares = np.exp(logits - total)
                found.sentiment[name] = dict(zip(classes, shares.tolist(), strict=True))
        return found


def join_extractions(parts: Sequence[Extraction], sizes: Sequence[int]) -> Extraction:
    """Concatenate several datasets' cached features, keeping those that all of them have."""

    def renumbered(each: Iterable[Mapping[int, str]]) -> dict[int, str]:
        pairs = zip(accumulate(sizes, initial=0), each, strict=False)
        return {start + row: value for start, own in pairs for row, value in own.items()}

    first, outputs, count = parts[0], {}, sum(sizes)
    owners, views, origins = [*range(count)], {}, [(p, r) for p in parts for r in range(p.count)]
    for start, part in zip(accumulate(sizes, initial=0), parts, strict=False):
        for row, view in part.views.items():
            views[start + row if row < part.count else len(owners)] = view._replace(
                meme=start + view.meme
            )
            if row >= part.count:
                owners.append(start + view.meme)
                origins.append((part, row))
    stages = {n: stage for n, stage in first.stages.items() if all(n in p.stages for p in parts)}
    for name, stage in stages.items():
        stage.store.refresh()  # The later datasets' rows were written after it was indexed.
        keys: Keys = [
            part.outputs[name].keys[row]
            if name in part.outputs
            else Failure(part.unavailable[name])
            for part, row in origins
        ]
        outputs[name] = Output(stage, (), owners, keys, Rows(stage.store), Work())
    return Extraction(
        features=[f for f in first.features if all(f in part.features for part in parts)],
        stages=stages,
        count=count,
        outputs=outputs,
        failures=renumbered(part.failures for part in parts),
        ocr=next((part.ocr for part in parts if part.ocr), None),
        texts=renumbered(part.texts for part in parts),
        views=views,
    )
