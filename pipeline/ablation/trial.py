"""One variant's state in an ablation, from setup to outcome. Its failure stops no other."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memefuse.cache import CacheError, digest_json
from memefuse.classifiers import Head, HeadError
from memefuse.classifiers.blocks import Labels
from memefuse.features import ModelError
from memefuse.pipeline.ablation.variants import find_swaps, make_head
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.inputs import (
    SECOND_LABEL,
    FeatureBlocks,
    choose_features,
    load_backbones,
)
from memefuse.pipeline.evaluation.outcome import Outcome, shuffled_features, train_variant
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import Feature, Recipe, Variant
from memefuse.pipeline.recipes.plugins import class_name
from memefuse.pipeline.recipes.user_files import describe
from memefuse.pipeline.stages.extract import CachedFeatures

log = logging.getLogger(__name__)

OK = "ok"


@dataclass
class Trial:
    name: str
    variant: Variant
    status: str = OK  # Or why it did not run.
    head: Head | None = None
    names: Sequence[str] = ()  # Its cached features, as the user would name them.
    features: list[Feature] = field(default_factory=list)
    backbones: dict[str, Any] = field(default_factory=dict)
    swaps: list[str] = field(default_factory=list)  # See `find_swaps`.
    outcome: Outcome | None = None
    shuffled: list[str] = field(default_factory=list)  # The features of `outcome.shuffled`.
    is_new: bool = False  # Trained in this run, and not loaded from an earlier one.

    def prepare(
        self,
        dataset: Dataset,
        recipe: Recipe,
        defaults: list[str],
        options: Options,
        seed: int | None,
        seeds: int | None,
    ) -> None:
        """Build the head and choose its features, so that problems show before any extraction."""
        self.names = self.variant.features or ()
        with self._attempt():
            head = self.head = make_head(recipe, self.variant, seed, seeds)
            given = self.variant.features or (None if head.reads_text else defaults)
            self.names = choose_features(head, dataset, recipe, given) or ()
            self.features = recipe.select(self.names)
            self.backbones = load_backbones(head, recipe, self.names, options)
            self.swaps = list(find_swaps(recipe, self.variant, head, self.names))

    def require(self, cached: CachedFeatures) -> None:
        """Mark the trial as failed if one of its stages is unavailable."""
        with self._attempt():
            for feature in self.features if self.status == OK else ():
                if feature.stage in cached.unavailable:
                    raise InputError(cached.unavailable[feature.stage])

    def load_backbones(self, recipe: Recipe, options: Options) -> None:
        assert self.head is not None
        with self._attempt():
            self.backbones = load_backbones(self.head, recipe, self.names, options)

    def load_outcome(
        self, design: Design, cached: CachedFeatures, blocks: FeatureBlocks, folder: Path
    ) -> Path | None:
        """Load its outcome from `folder`. If it still needs training, returns where to save it."""
        with self._attempt():
            path = self._outcome_path(design, cached, blocks, folder)
            self.outcome = Outcome.read(path)
        return path if self.status == OK and self.outcome is None else None

    def train(self, design: Design, blocks: FeatureBlocks) -> None:
        assert self.head is not None
        with self._attempt():
            if self.status == OK:
                self.head.check([str(feature) for feature in self.features])
                inputs = blocks.of(self.head, self.features, design)
                self.outcome = train_variant(self.head, inputs, design, self.shuffled)

    def train_flags(self, given: Mapping[str, object]) -> list[str]:
        """The flags with which `memefuse train` gives the same model, including those `given`."""
        assert self.head is not None
        own = {"head": self.head.full_name, "fusion": self.head.fusion, "seeds": self.head.seeds}
        flags = {**own, "features": ",".join(self.names) or None, **given}
        sets = (
            f"{n}={json.dumps(v, ensure_ascii=False)}" for n, v in self.variant.settings.items()
        )
        pairs = [*flags.items(), *(("set", each) for each in sets)]
        return [word for n, v in pairs if v is not None for word in (f"--{n}", str(v))]

    def _outcome_path(
        self, design: Design, cached: CachedFeatures, blocks: FeatureBlocks, folder: Path
    ) -> Path:
        assert self.head is not None
        inputs = blocks.of(self.head, self.features, design)
        second, digest = inputs.get(SECOND_LABEL), self.head.source_digest
        identity = {
            "version": self.head.version,
            **({"code": [class_name(self.head.full_name), digest]} if digest else {}),
            "design": design.digest,
            "head": [self.head.name, self.head.settings_in_effect(len(self.features))],
            "features": [
                [cached.stages[f.stage].store.spec["key"], f.column] for f in self.features
            ],
            # A stage that reads a caption has the caption in its rows' keys, and not in its own.
            "rows": [[cached.keys[f.stage][row] for row in design.rows] for f in self.features],
            "backbones": {role: each["weights"] for role, each in self.backbones.items()},
            "second label": second.values.tolist() if isinstance(second, Labels) else None,
        }
        self.shuffled = shuffled_features(self.head, inputs)
        return folder / f"{digest_json(identity)}.safetensors"

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Record any exception as the trial's status, instead of raising it."""
        try:
            yield
        except Exception as error:
            is_ours = isinstance(error, InputError | HeadError | ModelError | CacheError)
            self.status = str(error) if is_ours else describe(error)
            log.warning("%s: not run: %s", self.name, self.status)
