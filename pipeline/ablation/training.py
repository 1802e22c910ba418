"""Training the variants that have no saved outcome yet, in this process or on Ray's workers."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from memefuse.pipeline.ablation.trial import Trial
from memefuse.pipeline.cluster import Cluster
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.inputs import FeatureBlocks
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.stages.extract import CachedFeatures
from memefuse.pipeline.workers import progress_bar


class Trainer:
    """Trains one variant after another, on features that it reads once."""

    def __init__(
        self, design: Design, cached: CachedFeatures, recipe: Recipe, options: Options
    ) -> None:
        self._design, self._recipe, self._options = design, recipe, options
        self.blocks = FeatureBlocks(cached, design)

    def __call__(self, trial: Trial) -> Trial:
        if self._options.uses_ray:  # A worker's device may differ from the driver's.
            trial.load_backbones(self._recipe, self._options)
        trial.train(self._design, self.blocks)
        return trial


def run_trials(
    trials: Sequence[Trial],
    design: Design,
    cached: CachedFeatures,
    recipe: Recipe,
    options: Options,
    outcomes: Path,
) -> None:
    """Load each trial's outcome from the folder `outcomes`, or else train it and save it there."""
    options = replace(options, cache=cache_root(options.cache))  # A worker may run elsewhere.
    build = partial(Trainer, design, cached, recipe, options)
    trainer = build()
    waiting: dict[Path, list[Trial]] = {}  # Two variants may be one model under two names.
    for trial in trials:
        if path := trial.load_outcome(design, cached, trainer.blocks, outcomes):
            waiting.setdefault(path, []).append(trial)
    paths, jobs = list(waiting), [twins[0] for twins in waiting.values()]

    def train_all() -> Generator[tuple[int, Trial], None, None]:
        if not (options.uses_ray and jobs):
            yield from enumerate(map(trainer, jobs))
            return
        with Cluster(options) as cluster:
            tuning = any(t.head and t.head.fine_tunes for t in jobs)
            yield from cluster.map(build, jobs, cluster.shares(use_gpus=tuning))

    with progress_bar("variants", len(jobs), "variant") as bar, closing(train_all()) as results:
        for number, done in results:
            for trial in waiting[paths[number]]:
                trial.status, trial.outcome = done.status, done.outcome
            # Saved outside the trial, so that a full disk stops the whole ablation.
            if done.outcome:
                done.outcome.write(paths[number])
                jobs[number].is_new = True
            bar.set_postfix_str(printable(done.name[:40]), refresh=False)
            bar.update()
