"""`ablate`: comparing combinations of features, fusions and heads, on one dataset or several."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memefuse.pipeline.ablation.several import ablate_several
from memefuse.pipeline.ablation.single import Ablation as Ablation
from memefuse.pipeline.ablation.single import FinishedAblation, Request, ablate_one
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.evaluation.pooling import as_datasets
from memefuse.pipeline.evaluation.splits import with_test_of
from memefuse.pipeline.options import Options, split_names, take_shard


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
    """Train and compare variants on the same memes, and write tables and a report.

    A variant is a set of features, a fusion and a head. With `features`, `fusions`, `heads` or
    `leave_one_out`, the variants are every combination of those. Otherwise they are the recipe's.
    The majority class is always added, and so is each single modality, with the baseline's head.
    Each variant is compared with the baseline by a paired bootstrap interval.

    Variants are ranked on the validation split, or by cross-validation, and never on the test
    split. One that cannot run is listed with the reason. Finished variants are kept in the folder,
    so a later call trains only new ones. No model is saved.

    Args:
        dataset: The labelled memes, from `read_dataset`. With a list of datasets, there are results
            for each one and for their mean.
        features: The feature sets to compare, as a list of lists, such as `[["image"], ["image",
            "text"]]`. By default, the recipe's features as one set.
        fusions: The fusions to compare, such as `["concat", "gated"]`. By default, each head's own.
        heads: The heads to compare, named as for `train`. By default, "mlp".
        head: One more head, under the keyword that `train` uses.
        fusion: One more fusion, under the keyword that `train` uses.
        settings: Hyperparameters by name, as `--set` gives them. Each one goes to the variants
            whose heads have it.
        leave_one_out: Compare one whole feature set with that set minus each feature in turn.
        baseline: The name of the variant that the others are compared with. By default, the first.
        metric: The metric to rank and compare by, which is "auroc", "accuracy", "f1_weighted" or
            "f1_macro". By default the recipe's, or else "auroc".
        seed: The first random seed, 0 by default.
        seeds: How many models to train and average for each variant. By default 5, or 1 for a head
            that fine-tunes.
        folds: Score by cross-validation in this many grouped folds, instead of on the test split.
        test_on: Another `Dataset` to score on. Its test split is used, or all of it if it has none,
            without the memes that resemble training ones. This cannot be combined with `folds` or
            with several datasets.
        transfer: With several datasets, also test each one's models on the others.
        val: The name of the validation split. By default it is recognised by its name.
        test: The name of the test split, or with `test_on` that of the other dataset's.
        group_column: A manifest column. Memes with the same value in it never lie on both sides of
            a fold, or of a split that memefuse makes.
        memes: Whether the report shows memes. With False, it holds no picture, text or id.
        out: The folder to write. By default `runs/NAME-ablation`, after the dataset's name, with a
            suffix for `folds` or `test_on`.
        options: The cache, the recipe, the device and the workers.
        shard: A pair (I, N), to train only part I of N of the variants, counting from 0 or from 1.
            There are then no results. A later call without it compares all the parts.

    Returns:
        The ablation's folder, the path of its report, the rows of results and the record.

    Raises:
        InputError: If the arguments or a dataset are unusable, no variant can be run, or `out`
            holds files that would be lost.
    """
    take_shard([], shard)  # Refuses a wrong shard before anything is extracted.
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
    return done.ablation if isinstance(done, FinishedAblation) else done
