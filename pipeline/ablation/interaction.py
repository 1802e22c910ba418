"""Whether variants combine picture and words: their additive projections, and the confounders."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from memefuse.classifiers.metrics import Predictions
from memefuse.classifiers.statistics import Estimate, Scored, compare_pairs
from memefuse.pipeline.evaluation.confounders import KINDS, Pairs, share_in_order
from memefuse.pipeline.evaluation.scores import Scores

# Whatever the ablation's metric, since the others would need a threshold for the projection.
METRIC = "auroc"


def measure_interaction(
    datasets: Sequence[Mapping[str, Scores]], confounders: Sequence[Mapping[str, Pairs]]
) -> dict[str, dict[str, float | None]]:
    """By variant, those of these columns that the memes are enough for.

    `additive` is the projection's AUROC, and `interaction` is the variant's lead over that, both as
    means over the datasets. Each of the confounders' `KINDS` is a share of all their pairs.
    """
    found: dict[str, dict[str, float | None]] = {name: {} for name in datasets[0]}
    projected = [
        name
        for name in found
        if all(own[name].outcome.additive.size and own[name].is_sound(METRIC) for own in datasets)
    ]
    if projected:
        pairs = {f"model {name}": f"projection {name}" for name in projected}
        scored = [_with_projections({name: own[name] for name in projected}) for own in datasets]
        scores, gaps = compare_pairs(METRIC, scored, pairs)
        for name, (model, projection) in zip(projected, pairs.items(), strict=True):
            found[name] |= {"additive": scores[projection].value}
            found[name] |= with_interval("interaction", gaps[model])
    for name, kind in ((name, kind) for name in found for kind in KINDS):
        parts = zip(datasets, confounders, strict=True)
        found[name] |= with_interval(kind, share_in_order([(s[name], c[kind]) for s, c in parts]))
    return found


def with_interval(name: str, own: Estimate | None) -> dict[str, float | None]:
    return {name: own.value, f"{name}_low": own.low, f"{name}_high": own.high} if own else {}


def _with_projections(scores: Mapping[str, Scores]) -> Scored:
    variants, seeds = dict[str, Predictions](), {}
    for name, own in scores.items():
        additive = replace(own, outcome=replace(own.outcome, proba=own.outcome.additive))
        variants |= {f"model {name}": own.calibrated, f"projection {name}": additive.calibrated}
        # A seed's luck is shared by its projection, so only their difference is noise.
        seeds[f"model {name}"] = own.seeds(METRIC) - additive.seeds(METRIC)
        seeds[f"projection {name}"] = np.zeros(1)
    return Scored(own.design.truth, variants, seeds)
