"""Whether the figures for a real queue hold: `make bench NAME=prevalence DATA=FOLDER`.

FOLDER holds a folder, or a `.toml` file, for each dataset. No test split is read.
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rows import read_rows, read_suite
from scipy.special import expit
from scipy.stats import norm

from memefuse.classifiers import HEADS, HeadError, Inputs, take
from memefuse.classifiers.calibration import calibrate, fit_calibration, shift_prior
from memefuse.classifiers.folds import grouped_folds
from memefuse.classifiers.metrics import GroundTruth, Predictions
from memefuse.classifiers.queue_metrics import queue_figures
from memefuse.classifiers.thresholds import ThresholdTarget, harmless_weight
from memefuse.pipeline import Dataset, Options
from memefuse.pipeline.predicting.drift import DriftMonitor
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.stages.fill import fill_cache

FEATURES = ["image", "text"]
WANTED = {0.01: 0.05, 0.05: 0.2}  # The precision that is asked for at each prevalence.
SEPARATION = 1.8  # Between the two classes' made-up scores, which gives an AUROC of 0.90.
QUEUE = 100_000
Rows = tuple[Inputs, Any, Any]
# Validation memes' labels, scores and groups, and then other memes' labels and scores.
Trial = tuple[Any, Any, Any, Any, Any]


def as_proba(logits: Any) -> Any:
    return expit(np.stack([-logits, logits], 1))


def made_up(random: np.random.Generator, memes: int) -> tuple[Any, Any]:
    y = (np.arange(memes) % 5 < 2).astype(int)
    return y, as_proba(random.normal(SEPARATION * y))


def made_up_trials(memes: int, count: int = 200) -> Iterator[Trial]:
    random = np.random.default_rng(0)
    others = made_up(random, QUEUE)
    for _ in range(count):
        yield *made_up(random, memes), None, *others


def real_trials(rows: Rows, seeds: int = 2, halvings: int = 50) -> Iterator[Trial]:
    """A head learns from half of the groups. The rest are halved again, many times."""
    (inputs, y, groups), random = rows, np.random.default_rng(0)
    for seed in range(seeds):
        for kept, held in grouped_folds(y, groups, 2, seed):
            head = HEADS["linear"]().fit(take(inputs, kept), y[kept], groups=groups[kept])
            proba, own = head.predict_proba(take(inputs, held)), y[held]
            for _ in range(halvings):
                val = (random.random(groups.max() + 1) < 0.5)[groups[held]]
                yield own[val], proba[val], groups[held][val], own[~val], proba[~val]


def by_estimate(y: Any, scores: Any, prevalence: float, wanted: float) -> float | None:
    """The threshold that the reweighted precision itself would give, with no interval."""
    order = np.argsort(-scores)
    caught, false_alarms = y[order].cumsum(), (1 - y[order]).cumsum()
    meets = caught >= wanted * (caught + false_alarms * harmless_weight(y, prevalence))
    meets[:4] = False
    return float(scores[order][meets][-1]) if meets.any() else None


def check_promises(name: str, trials: list[Trial], prevalence: float, wanted: float) -> None:
    random, means = np.random.default_rng(0), []
    precisions: dict[str, list[float]] = {"by the bound": [], "by the estimate": []}
    for y, raw, groups, other_y, other_raw in trials:
        calibration = fit_calibration(y, raw)
        shifted = shift_prior(calibration, y.mean(), prevalence)
        sizes = round(QUEUE * (1 - prevalence)), round(QUEUE * prevalence)
        drawn = [random.choice(np.flatnonzero(other_y == c), n) for c, n in enumerate(sizes)]
        queue = np.concatenate(drawn)
        proba, scores = calibrate(raw, shifted), calibrate(other_raw, shifted)[queue, 1]
        means.append([scores.mean(), calibrate(other_raw, calibration)[queue, 1].mean()])
        cuts = {"by the estimate": by_estimate(y, proba[:, 1], prevalence, wanted)}
        with suppress(HeadError):
            target = ThresholdTarget(min_precision=wanted, prevalence=prevalence)
            cuts["by the bound"] = target.choose(y, proba, groups)
        for rule, cut in cuts.items():
            if cut is not None and (flagged := scores >= cut).any():
                precisions[rule].append(other_y[queue][flagged].mean())
    mean, unshifted = np.mean(means, 0)
    low, high = np.quantile(np.array(means)[:, 0], [0.05, 0.95])
    print(
        f"{name:16} at {prevalence:.0%}: mean probability {mean:.4f} ({low:.4f} to {high:.4f}), "
        f"unshifted {unshifted:.3f}. Precision {wanted}",
        *(
            f"{rule}: promised {len(own)} of {len(trials)}, kept {sum(p >= wanted for p in own)}."
            for rule, own in precisions.items()
        ),
        flush=True,
    )


def check_intervals(memes: int, copies: int, count: int = 200) -> None:
    """How often each interval holds the true figure. Each meme is there `copies` times."""
    random, covered = np.random.default_rng(0), dict[str, list[bool]]()
    cuts = np.linspace(8, -4, 10_000)
    recall, rate = norm.sf(cuts - SEPARATION), norm.sf(cuts)
    for prevalence in (None, 0.01):
        size, share = (memes * copies, 0.4) if prevalence is None else (1000, prevalence)
        hits, flagged = size * share * recall, size * (share * recall + (1 - share) * rate)
        truths: dict[str, Callable[[float], Any]] = {
            "recall_at_fpr": partial(np.interp, xp=rate, fp=recall),
            "precision_at_k": partial(np.interp, xp=flagged, fp=hits / flagged),
        }
        for _ in range(count):
            y, proba = made_up(random, memes)
            rows = np.repeat(np.arange(memes), copies)
            answers = Predictions(proba[None, rows], y[None, rows])
            found = queue_figures(GroundTruth.of(y[rows], rows), answers, prevalence) or {}
            for kind, true in truths.items():
                for at, figure in found[kind].items():
                    if ends := figure["interval"]:
                        title = f"{kind} {at}{' at 1%' * (kind[0] == 'p' and bool(prevalence))}"
                        covered.setdefault(title, []).append(ends[0] <= true(float(at)) <= ends[1])
    shares = ", ".join(f"{title}: {np.mean(own):.2f}" for title, own in covered.items())
    print(f"coverage, {memes} memes x {copies}: {shares}", flush=True)


def check_drift(datasets: list[Dataset], rows: dict[str, Rows], count: int = 30) -> None:
    random, options = np.random.default_rng(0), Options()
    stages = fill_cache(datasets[0], read_recipe(options.recipe), FEATURES, options).stages
    for taught, scored in ((20, 20), (20, 300), (100, 20), (100, 300), (700, 20), (700, 300)):
        found: dict[str, list[Any]] = {"held out": [], "harmless only": [], "another dataset": []}
        for dataset in datasets * count:
            inputs, y, groups = rows[dataset.name]
            # Like memes stay on one side.
            shuffled = random.permutation(groups.max() + 1)[groups]
            kept = random.permutation(np.flatnonzero(shuffled < 0.6 * groups.max()))[:taught]
            held = random.permutation(np.flatnonzero(shuffled >= 0.6 * groups.max()))
            memes = [dataset.memes[row] for row in kept]
            reference = Reference.of(memes, [], take(inputs, kept), stages)
            cases = [("held out", inputs, held), ("harmless only", inputs, held[y[held] == 0])]
            cases += [
                ("another dataset", other, random.permutation(len(labels)))
                for name, (other, labels, _) in rows.items()
                if name != dataset.name
            ]
            for case, source, order in cases:
                (monitor := DriftMonitor(reference)).add(take(source, order[:scored]))
                found[case] += filter(None, [monitor.measure()])
        print(
            f"drift, {taught:3} trained on, {scored:3} scored:",
            *(
                f"{case} {min(own)[0]:.2f} to {max(own)[0]:.2f}, "
                f"warned {sum(drift > limit for drift, limit in own)} of {len(own)}."
                for case, own in found.items()
                if own
            ),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parts = ["made-up", "intervals", "real", "drift"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    for memes in (200, 2000, 10_000) if "made-up" in arguments.parts else ():
        trials = list(made_up_trials(memes))
        for prevalence, wanted in ((0.01, 0.1), (0.01, 0.5), (0.05, 0.5)):
            check_promises(f"{memes} made up", trials, prevalence, wanted)
    for memes, copies in ((150, 1), (600, 1), (600, 3)) if "intervals" in arguments.parts else ():
        check_intervals(memes, copies)
    datasets = read_suite(arguments.folder)
    rows = {dataset.name: read_rows(dataset, FEATURES, Options()) for dataset in datasets}
    for name, own in rows.items() if "real" in arguments.parts else ():
        trials = list(real_trials(own))
        for prevalence, wanted in WANTED.items():
            check_promises(name, trials, prevalence, wanted)
    if "drift" in arguments.parts:
        check_drift(datasets, rows)


if __name__ == "__main__":
    main()
