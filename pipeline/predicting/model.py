"""A trained run, loaded once, that scores any number of memes."""

import logging
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from memefuse.classifiers import HeadError, Inputs
from memefuse.classifiers.base import Bench
from memefuse.classifiers.blocks import RAW_TEXT, Floats, Integers
from memefuse.classifiers.contributions import contribute
from memefuse.classifiers.metrics import Truth, decide, score
from memefuse.classifiers.prevalence import threshold_figures
from memefuse.classifiers.thresholds import Wish
from memefuse.features import OCR_ENGINES
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.media.decoders import stop_workers
from memefuse.pipeline.data.media.lots import take_lot
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.evaluation.inputs import device_for, read_blocks
from memefuse.pipeline.options import INT8, Options, cache_root, split_names
from memefuse.pipeline.predicting.drift import DriftMonitor
from memefuse.pipeline.predicting.given import Given, Picture, as_meme
from memefuse.pipeline.predicting.prediction import Explanation, Prediction
from memefuse.pipeline.recipes import Feature, Recipe, StageRecipe, read_recipe
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.report.queue_wording import describe_threshold
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.runs.run_folder import (
    METRICS_FILE,
    REFERENCE_FILE,
    RUN_FILE,
    VALIDATION_FILE,
)
from memefuse.pipeline.runs.saved_head import read_head
from memefuse.pipeline.runs.saved_run import SavedRun, read_run, reading
from memefuse.pipeline.runs.stage_records import reopen_stages
from memefuse.pipeline.stages.cached import CachedFeatures
from memefuse.pipeline.stages.compute import make_rows
from memefuse.pipeline.stages.extract import run_stages, start
from memefuse.pipeline.stages.findings import read_findings
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.models import Models
from memefuse.pipeline.stages.ocr_choice import open_engine
from memefuse.pipeline.stages.plan import Plan
from memefuse.pipeline.stages.scheduler import Scheduler
from memefuse.pipeline.stages.scripts import describe_illegible, find_illegible
from memefuse.pipeline.stages.stage import Stage

log = logging.getLogger(__name__)

# Memes go through the stages a few at first, so that scores come at once, and then more at a
# time, so that the cache gets fewer shards.
FIRST_PIECE, LARGEST_PIECE = 8, 256
NEIGHBOURS = 3


@as_input_errors()
def load_model(
    run: str | Path,
    *,
    threshold: float | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    prevalence: float | None = None,
    head: str | None = None,
    trust: Sequence[str] | None = None,
    options: Options | None = None,
) -> "Model":
    """Open a run folder. One of the first three keywords can replace the run's threshold.

    `prevalence` is the hateful share of the memes to be scored, in place of the run's. The
    probabilities move to it, and the threshold is chosen again by the rule that `train` was given.

    A folder cannot name code to run. So `head` names a head of the user's own, as it did for
    `train`, and the recipe in `options` any such extractor. `trust` lists further types that a
    saved scikit-learn estimator may hold.
    """
    wish, options = Wish(threshold, min_precision, min_recall, prevalence), options or Options()
    types = split_names(trust)
    reader = partial(read_head, recipe=read_recipe(options.recipe), given=head, trust=types)
    return Model(read_run(run, reader), wish, options)


class Model:
    """Each stage's weights load when a meme first needs them, and stay. Use it from one thread."""

    def __init__(self, run: SavedRun, wish: Wish, options: Options) -> None:
        self.folder, self.classes = run.folder, tuple(run.record.classes)
        self.options = options
        self._models = Models(options.device)
        weakref.finalize(self, stop_workers)  # They are forks, which keep its weights alive.
        self._compute = partial(make_rows, options, self._models)
        if options.uses_ray:
            log.warning("scoring runs in one process. To spread its work, run `features` first.")
        self._plan = _plan_for(run, options)
        self._has_warned_of_script = False
        if options.precision == INT8 and not any(s.is_int8 for s in self._plan.stages.values()):
            log.warning("--precision is not used: a run scores as it was trained, which was exact.")
        self._run, self.threshold = _settle(run, wish)
        self._head, self.prevalence = self._run.head, self._run.record.prevalence
        self._further = {name: _settle(own, wish) for name, own in run.further.items()}
        for own, _ in [(self._run, None), *self._further.values()]:
            own.head.equip(Bench(device_for(own.head, options)))

    @property
    def tasks(self) -> dict[str, tuple[str, ...]]:
        """The classes of each label, in a run with several. The rest of a model is the first's."""
        runs = {name: self._run.further.get(name, self._run) for name in self._run.record.tasks}
        return {name: tuple(run.record.classes) for name, run in runs.items()}

    @property
    def reads(self) -> tuple[str, ...]:
        """Which of a meme's "image" and "text" its score depends on."""
        needs = {"image": self._plan.reads("image"), "text": self._plan.reads_text}
        return tuple(part for part, is_needed in needs.items() if is_needed)

    @property
    def validation(self) -> dict[str, Any] | None:
        """The metrics that the threshold gave on the validation split, if the run kept it.

        With a prevalence, `at_prevalence` has the precision and the recall at that share.
        """
        if (held := self._run.validation) is None:
            return None
        found = {"used": len(held[0]), **score(*held, self.threshold)}
        if self.prevalence:
            truth = Truth.of(held[0], self._run.validation_groups)
            figures = threshold_figures(self.prevalence, truth, decide(held[1], self.threshold))
            found["at_prevalence"] = {"prevalence": self.prevalence, **figures}
        return found

    def describe_threshold(self) -> str | None:
        """In sentences, the threshold and what it gave on whose memes. None with more classes."""
        if self.threshold is None:
            return None
        return describe_threshold(self.threshold, self.validation, self._dataset_name)

    def drift_warning(self) -> str | None:
        """A warning if the memes scored so far, taken together, are unlike the training ones.

        None also while they are too few to say, and for a run without its training memes.
        """
        if self._drift is None or not (found := self._drift.measure()) or found[0] <= found[1]:
            return None
        return (
            f"These memes are unlike those of {self._dataset_name or 'the dataset'} that the run "
            f"learned from: over {self._drift.count:,} of them the drift is {found[0]:.2f}, and "
            f"like memes stay under {found[1]:.2f}. Its probabilities, threshold and precision "
            "may not hold here. Label some of these memes, and train on them too."
        )

    @property
    def _dataset_name(self) -> str | None:
        return self._run.record.dataset.get("name")

    @property
    def notes(self) -> Counter[str]:
        """What its stages have counted so far, such as the texts that were cut."""
        return self._models.notes

    def predict(
        self, image: Picture | None = None, text: str | None = None, *, explain: bool = False
    ) -> Prediction:
        """Score one meme. Without its text, OCR reads the picture."""
        [prediction] = self.predict_many([(image, text)], explain=explain)
        return prediction

    def predict_many(
        self, memes: Dataset | Iterable[Given], *, explain: bool = False
    ) -> Iterator[Prediction]:
        """Score pictures, (picture, text) pairs or a dataset's memes, in order, as they come."""
        if isinstance(memes, str | Path):
            raise InputError(f"give a list of pictures, and not the one path {memes}.")
        numbered = enumerate(memes.memes if isinstance(memes, Dataset) else memes)
        waiting = (as_meme(given, number) for number, given in numbered)
        size = FIRST_PIECE
        while True:
            with as_input_errors():
                if not (piece := take_lot(waiting, lambda pair: pair[0].image, size)):
                    return
                scored = list(self._score([meme for meme, _ in piece], explain))
            for prediction, (_, changes) in zip(scored, piece, strict=True):
                if prediction.error is None:  # The run did not need the picture.
                    changes.pop("error", None)
                yield replace(prediction, **changes)
            size = min(2 * size, LARGEST_PIECE)

    def _score(self, memes: list[Meme], explain: bool) -> Iterator[Prediction]:
        dataset = Dataset(self.folder.name, self.folder, tuple(memes), self.classes, {})
        scheduler = Scheduler(self._plan, dataset, Digests(dataset, None), self._compute)
        start(scheduler, Scheduler.fill, self._note_illegible)
        cached = run_stages(scheduler, Scheduler.fill, Scheduler.verify)
        dataset = cached.with_texts(dataset)
        rows = [row for row in range(len(memes)) if row not in cached.failures]
        scores: dict[int, dict[str, Any]] = {}
        further: dict[str, dict[int, dict[str, Any]]] = {}
        reasons: dict[int, Explanation] = {}
        if rows:
            inputs = read_blocks(self._head, dataset, cached, rows)
            proba = self._head.predict_proba(inputs)
            if self._drift:
                self._drift.add(inputs)
            scores = dict(zip(rows, _answers(self._run, proba, self.threshold), strict=True))
            for name, (run, threshold) in self._further.items():
                answers = _answers(run, run.head.predict_proba(inputs), threshold)
                further[name] = dict(zip(rows, answers, strict=True))
            if explain:
                reasons = dict(zip(rows, self._explain(cached, rows, inputs, proba), strict=True))
        for row, meme in enumerate(dataset.memes):
            source = OCR if row in cached.texts else None if meme.text is None else "given"
            failed = Prediction(meme.id, None, None, None, None, meme.image, meme.text, source)
            if row not in scores:
                yield replace(failed, error=cached.failures[row])
                continue
            tasks = {name: further.get(name, scores)[row] for name in self._run.record.tasks}
            yield replace(failed, **scores[row], explanation=reasons.get(row), tasks=tasks or None)

    def _note_illegible(self, reader: Scheduler, ocr: Stage) -> None:
        ids = find_illegible(ocr, reader.keys[ocr.name], reader.dataset.memes)
        if ids and not self._has_warned_of_script:
            count = len(reader.dataset.memes)
            log.warning("of %d just read, %s", count, describe_illegible(ocr, ids))
            self._has_warned_of_script = True

    def _explain(
        self, cached: CachedFeatures, rows: list[int], inputs: Inputs, proba: Floats
    ) -> Iterator[Explanation]:
        plain = [Explanation(**vars(read_findings(cached, row))) for row in rows]
        if self._reference is None:
            yield from plain
            return
        groups = list(dict.fromkeys(name.partition(".")[0] for name in inputs))
        group_of = {name: groups.index(name.partition(".")[0]) for name in inputs}
        baseline, shares = contribute(self._head, inputs, self._reference.sample, group_of)
        for index, near in enumerate(self._reference.nearest(inputs, NEIGHBOURS)):
            shown = _shown(proba[index])
            yield replace(
                plain[index],
                baseline=float(baseline[shown]),
                contributions=dict(zip(groups, shares[index, :, shown].tolist(), strict=True)),
                neighbours=[{**meme, "label_name": self.classes[meme["label"]]} for meme in near],
            )

    @cached_property
    def _drift(self) -> DriftMonitor | None:
        with suppress(InputError):  # A damaged file stops explanations, and must not stop scores.
            if reference := self._run.reference():
                return DriftMonitor(reference, self._run.pooled)
        return None

    @cached_property
    def _reference(self) -> Reference | None:
        if (reference := self._run.reference()) is None:
            log.warning(
                "%s has no %s, so there are no contributions and no nearest memes. "
                "Train again to have them.",
                *(self.folder, REFERENCE_FILE),
            )
        return reference


def _answers(run: SavedRun, proba: Floats, threshold: float | None) -> Iterator[dict[str, Any]]:
    """The fields of each meme's `Prediction` that its probabilities give."""
    run.check_classes(proba)
    for own, label in zip(proba, decide(proba, threshold).tolist(), strict=True):
        yield {
            "proba": float(own[_shown(own)]),
            "label": label,
            "label_name": run.record.classes[label],
            "probabilities": dict(zip(run.record.classes, own.tolist(), strict=True)),
        }


def _shown(proba: Floats) -> int:
    """The class whose probability is a meme's `proba`."""
    return 1 if len(proba) == 2 else int(proba.argmax())


def _settle(run: SavedRun, wish: Wish) -> tuple[SavedRun, float | None]:
    """The run at the wanted prevalence, and its threshold."""
    wish.check(len(run.record.classes))
    if wish.prevalence is None or wish.prevalence == run.record.prevalence:
        if not wish.flags:
            return run, run.record.threshold
        return run, _grant(run, replace(wish, prevalence=run.record.prevalence))
    y, _ = _held_out(run, "--prevalence", "leave it out")
    wish.check_validation(y)
    run = run.at_prevalence(wish.prevalence)
    if wish.flags:
        return run, _grant(run, wish)
    if run.threshold_by:
        try:
            with reading(run.folder / METRICS_FILE):
                inherited = wish.or_flag(run.threshold_by)
            return run, _grant(run, inherited)
        except HeadError as error:
            log.warning("the threshold is the default one, and not by the run's %s", error)
    return run, wish.default(*_held_out(run, "--prevalence", "leave it out"))


def _grant(run: SavedRun, wish: Wish) -> float:
    if wish.threshold is not None:
        return wish.threshold
    held = *_held_out(run, wish.flags[0], "give --threshold"), run.validation_groups
    for caution in wish.cautions(*held):
        log.warning("%s", caution)
    return wish.grant(*held)


def _held_out(run: SavedRun, flag: str, way_out: str) -> tuple[Integers, Floats]:
    if run.validation is None:
        raise InputError(
            f"{flag}: {run.folder} has no {VALIDATION_FILE} to choose by. "
            f"Train again, or {way_out}."
        )
    return run.validation


def _plan_for(run: SavedRun, options: Options) -> Plan:
    record, root = run.record, cache_root(options.cache)
    recipe = read_recipe(options.recipe, options.detector)
    plan = Plan(raw_text=RAW_TEXT in record.features)
    with reading(run.folder / RUN_FILE):
        stages = reopen_stages(record.stages, run.folder, recipe, root)
        for name in record.features:
            if name != RAW_TEXT:
                plan.features.append(feature := Feature(*name.split(".")))
                plan.add(stages[feature.stage], feature.column)
        engine = _ocr_for(run, recipe, options.ocr)

    opened: Stage | None = None

    def open_ocr(digests: Digests) -> Stage:
        nonlocal opened
        if opened is None or opened.weights_absent:  # It serves only what the cache has.
            assert engine is not None
            opened = open_engine(engine, root, digests, keep_earlier=False)
            trained, now = record.ocr and record.ocr.weights, opened.signature["weights"]
            if trained and trained != now:
                log.warning("the run learned from text read by %s, and %s reads now", trained, now)
        return opened

    plan.open_ocr = open_ocr if engine else None
    return plan


def _ocr_for(run: SavedRun, recipe: Recipe, choice: str | None) -> StageRecipe | None:
    """The flag's engine, else one that the user's recipe sets, else the run's own."""
    if (own := run.record.ocr) and not recipe.sets_ocr:
        engine = StageRecipe(own.extractor, OCR_ENGINES[own.extractor](**own.settings), (), Path())
        recipe = replace(recipe, stages={OCR: engine})
    return (recipe if choice is None else recipe.with_ocr(choice)).ocr
