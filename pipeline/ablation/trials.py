"""Training the variants that have no saved outcome yet, in this process or on Ray's workers."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from memefuse.cache import CacheError, digest_json
from memefuse.classifiers import Head, HeadError, Texts
from memefuse.classifiers.blocks import RAW_TEXT, Labels
from memefuse.classifiers.head import used_backbones
from memefuse.classifiers.projection import Modalities
from memefuse.features import Extractor, ModelError
from memefuse.pipeline.cluster import Cluster
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.inputs import (
    SECOND_LABEL,
    FeatureBlocks,
    choose_features,
    load_backbones,
)
from memefuse.pipeline.evaluation.outcome import Outcome, shuffled_features, train_variant
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import Feature, Recipe, Variant
from memefuse.pipeline.recipes.plugins import class_name
from memefuse.pipeline.recipes.user_files import describe
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

OK, MAJORITY = "ok", "majority class"


@dataclass
class Trial:
    """One variant's state in an ablation, from setup to outcome. Its failure stops no other."""

    name: str
    variant: Variant
    status: str = OK  # Or why it did not run.
    head: Head | None = None
    names: Sequence[str] = ()  # Its cached features, as the user would name them.
    features: list[Feature] = field(default_factory=list)
    backbones: dict[str, Any] = field(default_factory=dict)
    swaps: list[str] = field(default_factory=list)  # See `_find_swaps`.
    outcome: Outcome | None = None
    shuffled: list[str] = field(default_factory=list)  # The features of `outcome.shuffled`.
    modalities: Modalities | None = None  # Set if it is to get an additive projection.
    is_new: bool = False  # Trained in this run, and not loaded from an earlier one.

    def prepare(
        self, dataset: Dataset, recipe: Recipe, options: Options, defaults: list[str], **flags: Any
    ) -> None:
        """Build the head and choose its features, so that problems show before any extraction.

        The `flags` override the variant's settings, which override the recipe's.
        """
        variant, self.names = self.variant, self.variant.features or ()
        with self.attempt():
            flags["fusion"] = variant.fusion
            head = self.head = recipe.head(variant.head, variant.settings, flags)
            given = variant.features or (None if head.needs.text else defaults)
            self.names = choose_features(head, dataset, recipe, given) or ()
            self.features = recipe.select(self.names)
            here = replace(options, device="cpu") if options.uses_ray else options
            self.backbones = load_backbones(head, recipe, self.names, here)
            self.swaps = list(_find_swaps(recipe, variant, head, self.names))

    @property
    def joint_features(self) -> set[str]:
        """The features that its additive projection cannot take apart."""
        own = self.modalities
        return {*map(str, self.features)} - {*own.picture, *own.text} if own else set()

    def describe(self) -> dict[str, Any]:
        """The columns of `results.csv` that say what it is."""
        head, variant = self.head, self.variant
        text = [RAW_TEXT] if head and head.needs.any_text else []
        return {
            "variant": self.name,
            "status": self.status,
            "features": ",".join([*text, *self.names]),
            "fusion": head.fusion if head else variant.fusion,
            "head": head.full_name if head else None if self.name == MAJORITY else variant.head,
            "swaps": "; ".join(self.swaps),
        }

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

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Record any exception as the trial's status, instead of raising it."""
        try:
            yield
        except Exception as error:
            is_ours = isinstance(error, InputError | HeadError | ModelError | CacheError)
            self.status = str(error) if is_ours else describe(error)
            log.warning("%s: not run: %s", self.name, self.status)


@dataclass
class Trainer:
    """Trains one variant after another, on features that it reads once."""

    design: Design
    extracted: Extraction
    recipe: Recipe
    options: Options

    def __post_init__(self) -> None:
        self._blocks = FeatureBlocks(self.extracted, self.design)

    def run(self, trials: Sequence[Trial], outcomes: Path) -> None:
        """Load each trial's outcome from the folder `outcomes`, or else train it and save it."""
        waiting: dict[Path, list[Trial]] = {}  # Two variants may be one model under two names.
        for trial in trials:
            with trial.attempt():
                trial.outcome = Outcome.read(path := self._outcome_path(trial, outcomes))
                if trial.outcome is None:
                    waiting.setdefault(path, []).append(trial)
        paths, jobs = list(waiting), [twins[0] for twins in waiting.values()]
        with progress_bar("variants", len(jobs), "variant") as bar, Cluster(self.options) as ray:
            for number, done in self._train(jobs, ray):
                for trial in waiting[paths[number]]:
                    trial.status, trial.outcome = done.status, done.outcome
                # Saved outside the trial, so that a full disk stops the whole ablation.
                if done.outcome:
                    done.outcome.write(paths[number])
                    jobs[number].is_new = True
                bar.set_postfix_str(printable(done.name[:40]), refresh=False)
                bar.update()

    def _train(self, jobs: Sequence[Trial], cluster: Cluster) -> Iterator[tuple[int, Trial]]:
        if not (self.options.uses_ray and jobs):
            return enumerate(map(self, jobs))
        # A worker may run in another folder, and reads the features for itself.
        options = replace(self.options, cache=cache_root(self.options.cache))
        build = partial(Trainer, self.design, self.extracted, self.recipe, options)
        tuning = any(trial.head and trial.head.needs.fine_tunes for trial in jobs)
        allocation = cluster.allocate(use_gpus=tuning)
        return cluster.enter_context(closing(cluster.map(build, jobs, allocation)))

    def __call__(self, trial: Trial) -> Trial:
        head = trial.head
        assert head is not None
        with trial.attempt():
            if self.options.uses_ray:  # Only a worker need have the device.
                load_backbones(head, self.recipe, trial.names, self.options)
            head.check([str(feature) for feature in trial.features])
            views = self._blocks.of(head, trial.features, self.design)
            trial.outcome = train_variant(
                head, views, self.design, trial.shuffled, trial.modalities
            )
        return trial

    def _outcome_path(self, trial: Trial, folder: Path) -> Path:
        """The file of its outcome, which is named by all that can affect one."""
        head = trial.head
        assert head is not None
        design, extracted = self.design, self.extracted
        views = self._blocks.of(head, trial.features, design)
        inputs, rows = views.inputs, self._blocks.rows if views.has_further else design.rows
        second, digest = inputs.get(SECOND_LABEL), head.source_digest
        keys = (extracted.outputs[feature.stage].keys for feature in trial.features)
        identity = {
            "version": head.version,
            **({"code": [class_name(head.full_name), digest]} if digest else {}),
            "design": design.digest,
            "head": [head.name, head.settings_in_effect(len(trial.features))],
            "features": [
                [extracted.stages[f.stage].store.spec["key"], f.column] for f in trial.features
            ],
            # A stage that reads a caption has the caption in its rows' keys, and not in its own.
            "rows": [[own[row] for row in rows] for own in keys],
            "backbones": {role: each["weights"] for role, each in trial.backbones.items()},
            "second label": second.values.tolist() if isinstance(second, Labels) else None,
        }
        if any(stage.store.exact for stage in extracted.stages.values()):
            identity["exact"] = True  # An earlier outcome may be of rows in half precision.
        if views.has_further:
            texts = own.values if isinstance(own := inputs.get(RAW_TEXT), Texts) else None
            identity["views"] = [views.owners.tolist(), views.weights.tolist(), texts]
        trial.shuffled = shuffled_features(head, inputs)
        return folder / f"{digest_json(identity)}.safetensors"


def _find_swaps(
    recipe: Recipe, variant: Variant, head: Head, names: Sequence[str]
) -> Iterator[str]:
    """Describe each model that the variant uses in place of the built-in recipe's."""
    if (origin := recipe.origin) is None:
        return
    features = [str(feature) for feature in recipe.select(names)]
    named = used = used_backbones(head.needs, features)
    if not head.source_digest:  # A built-in recipe says nothing of a user's head.
        original = origin.head(variant.head, variant.settings, {"fusion": variant.fusion})
        named = used_backbones(original.needs, features)
    yield from (f"{r}: {used[r]} in place of {named[r]}" for r in used if used[r] != named[r])
    waiting = [feature.partition(".")[0] for feature in features]
    for stage in waiting:  # The list grows as each stage's own sources are added.
        sources = recipe.stages[stage].extractor.sources().values()
        waiting += [name for each in sources if (name := each.partition(".")[0]) not in waiting]
    for stage in dict.fromkeys([*used.values(), *waiting]):
        if stage in origin.stages:
            now, was = (_model(each.stages[stage].extractor) for each in (recipe, origin))
            if now != was:
                yield f"{stage}: {now} in place of {was}"


def _model(extractor: Extractor) -> str:
    settings = extractor.model_dump(include={*extractor.weight_settings}, exclude_none=True)
    if revision := settings.pop("revision", None):
        settings["model"] += f"@{revision[:8]}"
    return " with ".join(settings.values())
