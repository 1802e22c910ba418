"""`load_model`: a saved run as a `Model`, with the stages that it was trained on."""

import inspect
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.cache import digest_json
from memefuse.cache.imports import current_parts, part_store
from memefuse.classifiers import HeadError, Inputs
from memefuse.classifiers.base import FineTuningContext
from memefuse.classifiers.blocks import RAW_TEXT, Floats, Integers
from memefuse.classifiers.calibration import calibrate
from memefuse.classifiers.contributions import shapley_values
from memefuse.classifiers.head import mean_of_seeds, predict_memes
from memefuse.classifiers.metrics import decide
from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.classifiers.views import Views
from memefuse.features import OCR_ENGINES
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.evaluation.inputs import device_for
from memefuse.pipeline.evaluation.outcome import harmless_classes
from memefuse.pipeline.options import EXACT, INT8, Options, split_names
from memefuse.pipeline.predicting.drift import DriftMonitor
from memefuse.pipeline.predicting.model import Fields, Model, open_cache
from memefuse.pipeline.predicting.prediction import Explanation
from memefuse.pipeline.recipes import Feature, Recipe, StageRecipe, read_recipe
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.runs.figures import describe_threshold
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.runs.run_folder import METRICS_FILE, RUN_FILE, VALIDATION_FILE, run_files
from memefuse.pipeline.runs.saved_run import SavedRun, as_read_errors, read_head, read_run
from memefuse.pipeline.runs.stage_records import StageRecord, reopen_stages
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.ocr import OcrChoice
from memefuse.pipeline.stages.plan import IMPORTED_VECTORS, Plan

log = logging.getLogger(__name__)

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
    write_cache: bool = False,
    options: Options | None = None,
) -> Model:
    """Load a run folder, to score new memes with it.

    Give at most one of `threshold`, `min_precision` and `min_recall`. Without any, the run's own
    threshold is used. These three and `prevalence` need a run with two classes.

    For safety, code that a run folder names is never imported. If the run used your own head, name
    it again with `head`. If it used your own extractor, give its recipe again in `options`.

    Args:
        run: A folder that `train` wrote.
        threshold: Label a meme hateful if its probability is at least this. By default, the run's
            own threshold.
        min_precision: Use the threshold with the highest recall that has at least this precision on
            the run's validation split, such as 0.9.
        min_recall: Use the highest threshold with at least this recall on the run's validation
            split, such as 0.9.
        prevalence: The share of hateful memes among those to be scored, such as 0.01. The
            probabilities are adjusted to it, and unless you ask for another threshold, that is
            chosen again by the rule that `train` was given. By default what the run was given, or
            else its validation split's share.
        head: Your own head, as "file.py:Class", if the run was trained with one. For safety, code
            that a run folder names is not imported unless you name it too.
        trust: Further Python types to allow when loading the run's scikit-learn estimator. The
            error that refuses a run lists them.
        write_cache: Add each new meme's features and OCR text to the cache, as a file for each call
            and stage. Otherwise the model reads the cache, and writes nothing anywhere.
        options: The cache, the recipe, the OCR engine and the device.

    Returns:
        The model, ready to predict.

    Raises:
        InputError: If the folder holds no run or a damaged one, needs code that was not named, or
            cannot meet the requested threshold.
    """
    target = ThresholdTarget(threshold, min_precision, min_recall, prevalence)
    options = options or Options()
    return TrainedModel(open_run(run, head, trust, options), target, options, write_cache)


def open_run(
    run: str | Path, head: str | None, trust: Sequence[str] | None, options: Options
) -> SavedRun:
    """Read a run, with only the code and the types that the user named."""
    recipe = read_recipe(options.recipe)
    return read_run(run, partial(read_head, recipe=recipe, given=head, trust=split_names(trust)))


class TrainedModel(Model):
    def __init__(
        self, run: SavedRun, target: ThresholdTarget, options: Options, write_cache: bool
    ) -> None:
        plan = _plan_stages(run, options, open_cache(options, write_cache))
        exact = any(own.head.needs.exact for own in (run, *run.further.values()))
        super().__init__(plan, run.question, options, write_cache, exact)
        if options.precision == INT8 and not any(s.is_int8 for s in plan.stages.values()):
            log.warning("--precision int8 is not used, since the run was trained without it.")
        self._run, self.threshold = apply_target(run, target)
        self._head, self.prevalence = self._run.head, self._run.record.prevalence
        self._further = {name: apply_target(own, target) for name, own in run.further.items()}
        self.folder, self.classes = run.folder, tuple(run.record.classes)
        self.tasks = {n: tuple(run.further.get(n, run).record.classes) for n in run.record.tasks}
        self._gets_text = self._head.needs.any_text
        self._posts.known = run.record.text_columns
        for own, _ in [(self._run, None), *self._further.values()]:
            own.head.set_context(FineTuningContext(device_for(own.head, options)))

    @cached_property
    def validation(self) -> dict[str, Any] | None:  # type: ignore[override]
        return self._run.figures_at(self.threshold)

    def describe_threshold(self) -> str | None:
        if self.threshold is None:
            return None
        name = self._run.record.dataset.get("name")
        return describe_threshold(self.threshold, self.validation, name)

    def _identity(self) -> list[object]:
        thresholds = [self.threshold, *(threshold for _, threshold in self._further.values())]
        return [*super()._identity(), self._run.record.model_dump_json(), thresholds]

    def _files(self) -> list[Path]:
        code = getattr(inspect.getmodule(type(self._head)), "__file__", None)  # None in a notebook.
        return [*run_files(self.folder), *([Path(code)] if code else [])]

    def _answers(self, views: Views, is_unread: Sequence[bool]) -> tuple[list[Fields], Integers]:
        first, highest = _answers_of(self._run, self.threshold, views, is_unread)
        further = {n: _answers_of(*own, views, is_unread)[0] for n, own in self._further.items()}
        return [
            answer | {"tasks": {n: further.get(n, first)[row] for n in self.tasks} or None}
            for row, answer in enumerate(first)
        ], highest

    def _scores_like(self, answer: Fields, inputs: Inputs) -> Floats:
        return self._head.predict_proba(inputs)[:, self._reported_class(answer)]

    def _explain(
        self, done: Extraction, rows: list[int], inputs: Inputs, answers: list[Fields]
    ) -> list[Explanation]:
        explanations = [Explanation(**vars(done.findings(row))) for row in rows]
        if self._reference is None:
            return explanations
        groups = list(dict.fromkeys(name.partition(".")[0] for name in inputs))
        group_of = {name: groups.index(name.partition(".")[0]) for name in inputs}
        baseline, shares = shapley_values(self._head, inputs, self._reference.sample, group_of)
        for index, near in enumerate(self._reference.nearest(inputs, NEIGHBOURS)):
            own, reported = explanations[index], self._reported_class(answers[index])
            own.baseline = float(baseline[reported])
            own.contributions = dict(zip(groups, shares[index, :, reported].tolist(), strict=True))
            own.neighbours = [{**meme, "label_name": self.classes[meme["label"]]} for meme in near]
        return explanations

    def _reported_class(self, answer: Fields) -> int:
        return 1 if len(self.classes) == 2 else int(np.argmax([*answer["probabilities"].values()]))

    @cached_property
    def drift(self) -> DriftMonitor | None:  # type: ignore[override]
        with suppress(InputError):  # A damaged file stops explanations, and must not stop scores.
            if reference := self._run.reference():
                pooled = [*self._run.metrics.get("datasets", ())]
                return DriftMonitor(reference, pooled, self._run.record.dataset.get("name"))
        return None

    @cached_property
    def _reference(self) -> Reference | None:
        if (reference := self._run.reference()) is None:
            log.log(
                logging.INFO if self._run.record.shared else logging.WARNING,
                "%s keeps no training memes, so there are no contributions and no nearest memes.",
                self.folder,
            )
        return reference


def _answers_of(
    run: SavedRun, threshold: float | None, views: Views, is_unread: Sequence[bool]
) -> tuple[list[Fields], Integers]:
    """One label's answers, and the view that counted most in each."""
    classes, head = run.record.classes, run.head
    harmless = harmless_classes(classes)
    seeds, shares = predict_memes(head, views, harmless)
    run.check_classes(proba := calibrate(mean_of_seeds(seeds), head.report.calibration))
    answers = []
    for own, label, unread in zip(
        proba.tolist(), decide(proba, threshold).tolist(), is_unread, strict=True
    ):
        is_withheld = unread and harmless[label]
        answers.append(
            {
                "proba": own[1] if len(own) == 2 else own[label],
                "label": None if is_withheld else label,
                "label_name": None if is_withheld else classes[label],
                "probabilities": dict(zip(classes, own, strict=True)),
            }
        )
    return answers, views.highest(shares)


def _plan_stages(run: SavedRun, options: Options, root: Path) -> Plan:
    """The stages that give the run's features, exactly as in training, and the OCR engine."""
    record, recipe = run.record, read_recipe(options.recipe, options.detector)
    plan = Plan(raw_text=RAW_TEXT in record.features)
    with as_read_errors(run.folder / RUN_FILE):
        records = record.stages
        if record.shared:
            records = {name: _with_own_import(stage, root) for name, stage in records.items()}
        stages = reopen_stages(records, run.folder, recipe, root, options.precision == EXACT)
        for name in record.features:
            if name != RAW_TEXT:
                plan.features.append(feature := Feature(*name.split(".")))
                plan.add(stages[feature.stage], feature.column)
        engine = _ocr_for(run, recipe, options.ocr)
    if engine:
        trained_on = record.ocr.weights if record.ocr else None
        plan.ocr = OcrChoice(engine, root, keep_earlier=False, trained_on=trained_on)
    return plan


def _with_own_import(stage: StageRecord, root: Path) -> StageRecord:
    """A partner lacks the training memes' imported vectors, so their own import stands in."""
    parts = stage.identity["settings"].get("parts")
    is_import = stage.identity["extractor"] == IMPORTED_VECTORS
    if not is_import or part_store(root, stage.model, parts[0]).shards:
        return stage
    log.info("%s: this cache's import is read. It must be from the owner's model.", stage.stage)
    identity = stage.identity | {"settings": {"parts": current_parts(root, stage.model)}}
    return stage.model_copy(update={"identity": identity, "key": digest_json(identity)[:16]})


def _ocr_for(run: SavedRun, recipe: Recipe, choice: str | None) -> StageRecipe | None:
    """The OCR engine: that of `--ocr`, else one that the user's recipe sets, else the run's."""
    if (own := run.record.ocr) and not recipe.sets_ocr:
        engine = StageRecipe(own.extractor, OCR_ENGINES[own.extractor](**own.settings), (), Path())
        recipe = replace(recipe, stages={OCR: engine})
    return (recipe if choice is None else recipe.with_ocr(choice)).ocr


def apply_target(run: SavedRun, target: ThresholdTarget) -> tuple[SavedRun, float | None]:
    """The run adjusted to the requested prevalence, and the threshold to use with it."""
    target.check(len(run.record.classes))
    if target.prevalence is None or target.prevalence == run.record.prevalence:
        if not target.flags:
            return run, run.record.threshold
        return run, _choose(run, replace(target, prevalence=run.record.prevalence))
    y, _ = _validation(run, "--prevalence", "leave it out")
    target.check_validation(y)
    run = run.at_prevalence(target.prevalence)
    if target.flags:
        return run, _choose(run, target)
    if flag := run.metrics.get("threshold_by"):
        try:
            with as_read_errors(run.folder / METRICS_FILE):
                inherited = target.or_flag(flag)
            return run, _choose(run, inherited)
        except HeadError as error:
            log.warning("the threshold is the default one, and not by the run's %s", error)
    return run, target.default(*_validation(run, "--prevalence", "leave it out"))


def _choose(run: SavedRun, target: ThresholdTarget) -> float:
    """The requested threshold, chosen on the run's validation split unless it is a number."""
    if target.threshold is not None:
        return target.threshold
    held = *_validation(run, target.flags[0], "give --threshold"), run.validation_groups
    for warning in target.find_warnings(*held):
        log.warning("%s", warning)
    return target.choose(*held)


def _validation(run: SavedRun, flag: str, way_out: str) -> tuple[Integers, Floats]:
    """The validation labels and probabilities, or an error for the `flag` that needs them."""
    if run.record.shared:
        raise InputError(
            f"{flag}: a shared run keeps no meme's label or score to choose by. Ask its owner to "
            f"train with that flag, or {way_out}."
        )
    if run.validation is None:
        raise InputError(
            f"{flag}: {run.folder} has no {VALIDATION_FILE} to choose by. "
            f"Train again, or {way_out}."
        )
    return run.validation
