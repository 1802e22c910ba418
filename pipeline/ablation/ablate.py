"""`ablate`: variants compared on one dataset, or on several."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memefuse.pipeline.ablation.several import ablate_several
from memefuse.pipeline.ablation.single import Ablation as Ablation
from memefuse.pipeline.ablation.single import Finished, Request, ablate_one
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.evaluation.pooling import as_datasets
from memefuse.pipeline.evaluation.splits import with_test_of
from memefuse.pipeline.options import Options, split_names, take_share


@as_input_errors()
def ablate(
    dataset: Dataset | Sequence[Dataset],
    features: Sequence[Sequence[str]] | None = None,
    fusions: Sequence[str] | None = None,
    heads: Sequence[str] | None = None,
    *,
    head: str | None = None,
    fusion: str | None = None,
    settings: Mapping[str, Any] | None = None,
    leave_one_out: bool = False,
    baseline: str | None = None,
    metric: str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    test_on: Dataset | None = None,
    transfer: bool = False,
    val: str | None = None,
    test: str | None = None,
    group_column: str | None = None,
    memes: bool = True,
    out: str | Path | None = None,
    options: Options | None = None,
    shard: tuple[int, int] | None = None,
) -> Ablation:
    """Compare the recipe's variants, or else every combination of features, fusions and heads.

    `head` and `fusion` add one to those, as `train` spells it. Each of the `settings` goes to the
    variants whose heads have it.
    With a list of datasets, the results are for each one and for their mean. `transfer` then also
    tests each dataset's models on the others.
    With the `shard` (I, N), only train the Ith of N parts of them, for a later call to compare.
    """
    take_share([], shard)  # A wrong one is refused before anything is extracted.
    request = Request(
        features=features,
        fusions=[*split_names(fusions), *split_names(fusion)],
        heads=[*split_names(heads), *split_names(head)],
        settings=settings or {},
        leave_one_out=leave_one_out,
        baseline=baseline,
        metric=metric,
        seed=seed,
        seeds=seeds,
        folds=folds,
        val=val,
        test=test,
        group_column=group_column,
        memes=memes,
        options=options or Options(),
        shard=shard,
    )
    first, *others = datasets = as_datasets(dataset)
    if test_on and others:
        raise InputError("--test-on takes one DATA. To test each on the others, give --transfer.")
    if others:
        return ablate_several(datasets, request, out, transfer)
    if transfer:
        raise InputError("--transfer needs two datasets or more.")
    if test_on and folds is not None:
        raise InputError("--folds cannot go with --test-on. Give only one.")
    if test_on:
        first, request = with_test_of(first, test_on, test), replace(request, test="test")
    done = ablate_one(request.choose_splits(first), request, out, test_on)
    return done.ablation if isinstance(done, Finished) else done
