"""Choosing a loaded run's decision threshold, and adjusting the run to a prevalence."""

import logging
from dataclasses import replace

from memefuse.classifiers import HeadError
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.runs.run_folder import METRICS_FILE, VALIDATION_FILE
from memefuse.pipeline.runs.saved_run import SavedRun, as_read_errors

log = logging.getLogger(__name__)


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
