"""Training one variant, and keeping what it predicted."""

import time
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from memefuse.cache import digest_bytes, digest_json, write_atomically
from memefuse.classifiers import Head, Inputs, Validation, Vectors, take
from memefuse.classifiers.base import Arrays, mean_of_seeds, pack_json
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.calibration import calibrate, fit_calibration
from memefuse.classifiers.metrics import choose_threshold, decide
from memefuse.classifiers.statistics import Answers
from memefuse.pipeline.ablation.design import Design, Round

SHUFFLES = 3
DIGEST = "digest"


@dataclass(frozen=True)
class Outcome:
    """Predictions for a design's targets, and for its rounds' validation rows."""

    proba: Floats  # (seeds, targets, classes)
    predicted: Integers  # (seeds, targets), each seed by a threshold of its own.
    val_proba: Floats
    val_predicted: Integers
    thresholds: Floats  # (1, targets), for the mean of the seeds. NaN with more than two classes.
    # (features * SHUFFLES, targets, classes): that mean, with each feature's rows mixed up.
    shuffled: Floats
    seconds: Floats  # (1, rounds)

    @property
    def answers(self) -> Answers:
        return Answers(self.proba, self.predicted)

    @property
    def ensemble(self) -> Answers:
        """The mean of the seeds."""
        return self.answers_of(mean_of_seeds(self.proba)[None])

    def calibrated(self, design: Design) -> Answers:
        """That mean as `train` would save it."""
        raw, val = self.ensemble, mean_of_seeds(self.val_proba)
        parts, start, val_start = [], 0, 0
        for each in design.rounds:
            end, val_end = start + len(each.target), val_start + len(each.val)
            calibration = fit_calibration(design.y[each.val], val[val_start:val_end])
            parts.append(calibrate(raw.proba[0, start:end], calibration))
            start, val_start = end, val_end
        return Answers(np.concatenate(parts)[None], raw.predicted)

    def answers_of(self, proba: Floats) -> Answers:
        binary = proba.shape[2] == 2
        decided = proba[:, :, 1] >= self.thresholds if binary else proba.argmax(2)
        return Answers(proba, decided.astype(int))

    def write(self, path: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        with write_atomically(path) as temporary:
            temporary.write_bytes(save({**arrays, DIGEST: _digest(arrays)}))

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is absent or damaged, since it can be made again."""
        try:
            arrays = load_file(path)
            stored = arrays.pop(DIGEST, None)  # Not every release wrote one.
            return cls(**arrays) if stored is None or (stored == _digest(arrays)).all() else None
        except (OSError, SafetensorError, TypeError, ValueError):
            return None


def _digest(arrays: Arrays) -> Integers:
    parts = {n: [a.shape, a.dtype.str, digest_bytes(a.tobytes())] for n, a in arrays.items()}
    return pack_json(digest_json(parts))


def train_variant(head: Head, inputs: Inputs, design: Design) -> Outcome:
    return _join([_train_round(head.model_copy(), inputs, design, each) for each in design.rounds])


def guess_majority(design: Design) -> Outcome:
    """Each round's commonest training class for every meme, with the classes' shares as scores."""
    return _join([_guess_round(design, each) for each in design.rounds])


def shuffled_features(head: Head, inputs: Inputs) -> list[str]:
    """The features whose importance is measured. Sequences and fine-tuned models cost too much."""
    names = [name for name, block in inputs.items() if isinstance(block, Vectors)]
    return names if len(names) > 1 and not head.gets_text and not head.reads_sequences else []


def _join(rounds: list[Outcome]) -> Outcome:
    names = [each.name for each in fields(Outcome)]
    return Outcome(**{n: np.concatenate([getattr(r, n) for r in rounds], 1) for n in names})


def _guess_round(design: Design, rows: Round) -> Outcome:
    classes = len(design.dataset.classes)
    shares = np.bincount(design.y[rows.train], minlength=classes) / len(rows.train)
    proba, val = (np.tile(shares, (1, len(part), 1)) for part in (rows.target, rows.val))
    return Outcome(
        proba=proba,
        predicted=proba.argmax(2),
        val_proba=val,
        val_predicted=val.argmax(2),
        # Just above a half, so that a tie goes to the first class, as it does for `argmax`.
        thresholds=np.full(proba.shape[:2], np.nextafter(0.5, 1) if classes == 2 else np.nan),
        shuffled=proba[:0],
        seconds=np.zeros((1, 1)),
    )


def _train_round(head: Head, inputs: Inputs, design: Design, rows: Round) -> Outcome:
    start, y = time.perf_counter(), design.y
    head.fit_rows(inputs, y, design.groups, rows.train, rows.val)
    held = Validation(take(inputs, rows.val), y[rows.val])
    val = head.predict_seeds(held.inputs)
    cuts = [choose_threshold(held.y, proba) for proba in val]
    cut = choose_threshold(held.y, mean_of_seeds(val))

    # Only now, with the models and their thresholds fixed, are the targets read.
    target = take(inputs, rows.target)
    proba = head.predict_seeds(target)
    random = np.random.default_rng(0)
    shuffled = [
        head.predict_proba(
            {**target, name: target[name].take(random.permutation(len(rows.target)))}
        )
        for name in shuffled_features(head, inputs)
        for _ in range(SHUFFLES)
    ]
    return Outcome(
        proba=proba,
        predicted=np.array([decide(*pair) for pair in zip(proba, cuts, strict=True)]),
        val_proba=val,
        val_predicted=np.array([decide(*pair) for pair in zip(val, cuts, strict=True)]),
        thresholds=np.full((1, len(rows.target)), np.nan if cut is None else cut),
        shuffled=np.array(shuffled).reshape(-1, *proba.shape[1:]),
        seconds=np.array([[time.perf_counter() - start]]),
    )
