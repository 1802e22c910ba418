"""`load_model` and `Model`: a trained run, loaded once to score any number of memes."""

import logging
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from memefuse.classifiers import Inputs
from memefuse.classifiers.base import FineTuningContext
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.contributions import shapley_values
from memefuse.classifiers.metrics import decide
from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.media.chunks import take_chunk
from memefuse.pipeline.data.media.decoders import stop_workers
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.evaluation.inputs import as_blocks, device_for, read_blocks
from memefuse.pipeline.options import INT8, Options, split_names
from memefuse.pipeline.predicting.drift import DriftMonitor
from memefuse.pipeline.predicting.given import MemeInput, Picture, as_meme
from memefuse.pipeline.predicting.prediction import Explanation, Prediction
from memefuse.pipeline.predicting.stage_plan import plan_stages
from memefuse.pipeline.predicting.threshold import apply_target
from memefuse.pipeline.predicting.words import Words, WordWeigher
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.report.queue_wording import describe_threshold
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.runs.saved_head import read_head
from memefuse.pipeline.runs.saved_run import SavedRun, read_run
from memefuse.pipeline.stages.cached import CachedFeatures
from memefuse.pipeline.stages.compute import make_rows
from memefuse.pipeline.stages.extract import run_stages, start
from memefuse.pipeline.stages.findings import read_findings
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.models import Models
from memefuse.pipeline.stages.rewording import Reworded
from memefuse.pipeline.stages.scheduler import Scheduler
from memefuse.pipeline.stages.scripts import describe_illegible, find_illegible
from memefuse.pipeline.stages.stage import Stage

log = logging.getLogger(__name__)

# Memes are scored in chunks. The first is small, so that scores appear at once. Later ones are
# larger, so that the cache gets fewer shards.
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
    """Load a run folder, to score new memes with it.

    Give at most one of `threshold`, `min_precision` and `min_recall`. Without any, the run's own
    threshold is used. These three and `prevalence` need a run with two classes.

    For safety, code that a run folder names is never imported. If the run used your own head, name
    it again with `head`. If it used your own extractor, give its recipe again in `options`.

    Args:
        run: A folder that `train` wrote.
        threshold: Use this probability as the threshold.
        min_precision: Choose the threshold with the highest recall that has at least this precision
            on the run's validation split.
        min_recall: Choose the highest threshold that has at least this recall on that split.
        prevalence: The share of hateful memes among those to be scored, in place of the run's. The
            probabilities are adjusted to it. Unless you ask for another threshold, it is chosen
            again by the rule that `train` was given.
        head: Your own head, such as "file.py:Class", as it was given to `train`.
        trust: The names of further types that a saved scikit-learn estimator may contain.
        options: The cache, the recipe, the OCR engine and the device.

    Returns:
        The model, ready to predict.

    Raises:
        InputError: If the folder holds no run or a damaged one, needs code that was not named, or
            cannot meet the requested threshold.
    """
    threshold_target, options = (
        ThresholdTarget(threshold, min_precision, min_recall, prevalence),
        options or Options(),
    )
    types = split_names(trust)
    reader = partial(read_head, recipe=read_recipe(options.recipe), given=head, trust=types)
    return Model(read_run(run, reader), threshold_target, options)


class Model:
    """A trained run that scores new memes. Get one from `load_model`.

    Each stage's weights load when a meme first needs them, and then stay in memory. Use a model
    from one thread only.

    Each call adds its new memes' features and OCR text to the cache, as one file per stage. So a
    service that scores one meme at a time should have a cache of its own, and empty it between
    restarts.

    Attributes:
        folder: The run folder.
        classes: The names of the classes. With two, the second is the hateful one.
        threshold: The probability at or above which a meme is labelled hateful. None with more than
            two classes, where the likeliest class is predicted.
        prevalence: The share of hateful memes that the probabilities are adjusted to, or None if
            they are calibrated for the validation split's own share.
        question: What its labels answer: a `name`, and the `rules` if it is a policy.
        options: The options that it was loaded with.
    """

    def __init__(self, run: SavedRun, wish: ThresholdTarget, options: Options) -> None:
        self.folder, self.classes = run.folder, tuple(run.record.classes)
        self.options, self.question = options, run.question
        self._models = Models(options.device)
        # The decoders are forks, which would keep the weights in memory.
        weakref.finalize(self, stop_workers)
        self._weigh_words = WordWeigher(self._models)
        self._compute = partial(make_rows, options, self._models)
        if options.uses_ray:
            log.warning("scoring runs in one process. To spread its work, run `features` first.")
        self._plan = plan_stages(run, options)
        self._has_warned_of_script = False
        if options.precision == INT8 and not any(s.is_int8 for s in self._plan.stages.values()):
            log.warning("--precision is not used: a run scores as it was trained, which was exact.")
        self._run, self.threshold = apply_target(run, wish)
        self._head, self.prevalence = self._run.head, self._run.record.prevalence
        self._further = {name: apply_target(own, wish) for name, own in run.further.items()}
        for own, _ in [(self._run, None), *self._further.values()]:
            own.head.set_context(FineTuningContext(device_for(own.head, options)))

    @property
    def tasks(self) -> dict[str, tuple[str, ...]]:
        """The class names of each label, in a run with several labels. Otherwise it is empty.

        The model's other attributes describe the first label.
        """
        runs = {name: self._run.further.get(name, self._run) for name in self._run.record.tasks}
        return {name: tuple(run.record.classes) for name, run in runs.items()}

    @property
    def reads(self) -> tuple[str, ...]:
        """The parts of a meme that the score depends on, out of "image" and "text"."""
        needs = {"image": self._plan.reads("image"), "text": self._plan.reads_text}
        return tuple(part for part, is_needed in needs.items() if is_needed)

    @property
    def validation(self) -> dict[str, Any] | None:
        """The metrics at this threshold on the validation split, or None if the run lacks it.

        `used` is the number of memes, and `too_few` lists the metrics that rest on too few of them.
        With a prevalence, `at_prevalence` has the precision and the recall at that share of hateful
        memes. A shared run has them only at its own threshold.
        """
        return self._run.figures_at(self.threshold)

    def describe_threshold(self) -> str | None:
        """Describe the threshold, and how it performed on the run's validation split.

        Returns:
            The sentences that `memefuse predict` prints, or None with more than two classes.
        """
        if self.threshold is None:
            return None
        return describe_threshold(self.threshold, self.validation, self._dataset_name)

    def drift_warning(self) -> str | None:
        """Check whether the memes scored so far, as a set, are unlike the training memes.

        Returns:
            The warning that `memefuse predict` prints, or None if no drift is found. It is also
            None until 20 distinct memes have been scored, and for a run that holds fewer than 10
            training memes or lacks `training.safetensors`.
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
        """Counts of what the stages have noted so far, such as texts that were truncated."""
        return self._models.notes

    def predict(
        self, image: Picture | None = None, text: str | None = None, *, explain: bool = False
    ) -> Prediction:
        """Score one meme.

        Args:
            image: The picture, as a path or a PIL image. It may be None if the run reads only text.
            text: The meme's text. If it is None and the run uses text, OCR reads it from the
                picture.
            explain: Also fill in the prediction's `explanation`.

        Returns:
            The prediction. If the meme could not be scored, it has an `error` and no score.

        Raises:
            InputError: If an argument has the wrong type, or a stage's weights cannot be loaded.
        """
        [prediction] = self.predict_many([(image, text)], explain=explain)
        return prediction

    def predict_many(
        self, memes: Dataset | Iterable[MemeInput], *, explain: bool = False
    ) -> Iterator[Prediction]:
        """Score any number of memes lazily, holding at most 256 at a time.

        Args:
            memes: A `Dataset`, or any iterable of paths, PIL images, (picture, text) pairs or
                `Meme` objects.
            explain: Also fill in each prediction's `explanation`.

        Yields:
            A prediction for each meme, in order. One that failed has an `error` and no score.

        Raises:
            InputError: If `memes` is a single path, an item has the wrong type, or a stage's
                weights cannot be loaded.
        """
        if isinstance(memes, str | Path):
            raise InputError(f"give a list of pictures, and not the one path {memes}.")
        numbered = enumerate(memes.memes if isinstance(memes, Dataset) else memes)
        waiting = (as_meme(given, number) for number, given in numbered)
        size = FIRST_PIECE
        while True:
            with as_input_errors():
                if not (piece := take_chunk(waiting, lambda pair: pair[0].image, size)):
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
            if explain and self._plan.reads_text:
                for row, own in zip(rows, proba, strict=True):
                    text = dataset.memes[row].text or ""
                    reasons[row].words = self._words(cached, row, text, _reported_class(own))
        for row, meme in enumerate(dataset.memes):
            source = OCR if row in cached.texts else None if meme.text is None else "given"
            failed = Prediction(meme.id, None, None, None, None, meme.image, meme.text, source)
            if row not in scores:
                yield replace(failed, error=cached.failures[row])
                continue
            tasks = {name: further.get(name, scores)[row] for name in self._run.record.tasks}
            yield replace(failed, **scores[row], explanation=reasons.get(row), tasks=tasks or None)

    def _words(self, cached: CachedFeatures, row: int, text: str, reported: int) -> Words | None:
        """The words that raise the probability of the class `reported`."""

        def score(features: Reworded, texts: list[str]) -> Floats:
            inputs = as_blocks(self._head, cached, features, texts)
            return self._head.predict_proba(inputs)[:, reported]

        return self._weigh_words(cached, row, text, score)

    def _note_illegible(self, reader: Scheduler, ocr: Stage) -> None:
        """Warn, once, about pictures in a script that the OCR engine cannot read."""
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
        baseline, shares = shapley_values(self._head, inputs, self._reference.sample, group_of)
        for index, near in enumerate(self._reference.nearest(inputs, NEIGHBOURS)):
            reported = _reported_class(proba[index])
            yield replace(
                plain[index],
                baseline=float(baseline[reported]),
                contributions=dict(zip(groups, shares[index, :, reported].tolist(), strict=True)),
                neighbours=[{**meme, "label_name": self.classes[meme["label"]]} for meme in near],
            )

    @cached_property
    def _drift(self) -> DriftMonitor | None:
        with suppress(InputError):  # A damaged file stops explanations, and must not stop scores.
            if reference := self._run.reference():
                return DriftMonitor(reference, [*self._run.metrics.get("datasets", ())])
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


def _answers(run: SavedRun, proba: Floats, threshold: float | None) -> Iterator[dict[str, Any]]:
    """The fields of each meme's `Prediction` that follow from its probabilities."""
    run.check_classes(proba)
    for own, label in zip(proba, decide(proba, threshold).tolist(), strict=True):
        yield {
            "proba": float(own[_reported_class(own)]),
            "label": label,
            "label_name": run.record.classes[label],
            "probabilities": dict(zip(run.record.classes, own.tolist(), strict=True)),
        }


def _reported_class(proba: Floats) -> int:
    """The class whose probability is reported as `proba`."""
    return 1 if len(proba) == 2 else int(proba.argmax())
