"""`fit image-sentiment`: from labelled pictures to a probe on a backbone's embedding."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from memefuse.cache import digest_json, write_atomically, write_json
from memefuse.classifiers import Vectors
from memefuse.classifiers.base import Arrays, Sample, Task
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.folds import most_folds
from memefuse.classifiers.fusion import Concatenation
from memefuse.classifiers.linear import fit_logistic
from memefuse.features.fitted import WEIGHTS_FILE, read_described
from memefuse.features.image_encoder import ImageEncoder
from memefuse.features.sentiment.checkpoint import DESCRIPTION_FILE, ProbeDescription
from memefuse.features.timm_model import TimmModel
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.fitting.job import claim_folder
from memefuse.pipeline.fitting.sentiment.corpus import find_column, read_image_corpus
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.runs.run_folder import METRICS_FILE, Run
from memefuse.pipeline.stages.extract import fill_cache

STAGE = "image-sentiment"
GROUP_COLUMNS = ("theme", "group")
FOLDS = 5
SEED = 0


@as_input_errors()
def fit_image_sentiment(
    corpus: str | Path,
    backbone: str = "image",
    *,
    out: str | Path | None = None,
    images: str | Path | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    scale: tuple[float, float] | None = None,
    dev_only: bool = False,
    options: Options | None = None,
) -> Run:
    """Train a probe on the embeddings of a recipe's stage, and cross-validate it by group."""
    options = options or Options()
    recipe = read_recipe(options.recipe, options.detector)
    recipe.stage_of(backbone, ImageEncoder, TimmModel, asker="--backbone")
    folder = claim_folder(out, STAGE, DESCRIPTION_FILE)
    data = read_image_corpus(corpus, images, image_column, label_column, scale)
    grouped_by = find_column(data.rows, group_column, GROUP_COLUMNS, "--group-column")
    cached = fill_cache(data.rows, recipe, [backbone], options)

    keys = cached.keys[backbone]
    rows, pictures = list(keys), [data.rows.memes[row] for row in keys]
    x = np.asarray(cached.read(cached.features[0], rows))
    shares, values = data.shares()[rows], data.values[rows]
    # A picture with no group is in one with its exact copies.
    names = [
        (grouped_by and picture.origin and picture.origin.label(grouped_by)) or key
        for picture, key in zip(pictures, keys.values(), strict=True)
    ]
    groups = np.unique(names, return_inverse=True)[1]
    is_test = np.array([role_of(picture.split) == "test" for picture in pictures])
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    description = ProbeDescription(
        classes=list(data.classes),
        trained_on=dict(cached.stages[backbone].signature),
        training={
            "corpus": digest_json([[keys[rows[i]], float(values[i]), names[i]] for i in train]),
            "pictures": len(train),
        },
    )
    path = folder / DESCRIPTION_FILE
    if path.exists() and read_described(path, ProbeDescription, "a probe") != description:
        raise InputError(
            f"{folder} holds a probe from another corpus or backbone. Remove it, or choose "
            "another --out."
        )

    def fit(part: Integers) -> Arrays:
        if not shares[part].any(0).all():
            raise InputError(
                f"{data.rows.path} has too few training pictures, or groups of them, to "
                f"cross-validate. Each of {', '.join(data.classes)} needs several."
            )
        return _fit_probe(x[part], shares[part], groups[part])

    def score(part: Integers, logits: Floats) -> dict[str, Any]:
        return _score(logits, values[part], None if data.is_rated else shares[part].argmax(1))

    probe = fit(train)
    folds = most_folds(
        (values[train] > np.mean(values[train])).astype(int), groups[train], FOLDS, SEED
    )
    unseen = np.zeros_like(shares)
    for kept, held in folds or [(train[:0], train)]:
        unseen[train[held]] = _logits(fit(train[kept]), x[train[held]])
    metrics: dict[str, Any] = {
        "stage": STAGE,
        "settings": {"extractor": "sentiment-probe", "backbone": backbone},
        "classes": list(data.classes),
        "failed": len(cached.failures),
        "cv": {
            **score(train, unseen[train]),
            "folds": len(folds),
            "groups": len(np.unique(groups[train])),
            "grouped_by": grouped_by,
        },
    }
    if len(test) and not dev_only:
        metrics["test"] = score(test, _logits(probe, x[test]))
    write_json(path, description.model_dump())
    with write_atomically(folder / WEIGHTS_FILE) as temporary:
        temporary.write_bytes(save(probe))
    write_json(folder / METRICS_FILE, metrics)
    return Run(folder, metrics)


def _fit_probe(x: Floats, shares: Floats, groups: Integers) -> Arrays:
    """Logistic regression, in which a picture counts for each class by its share of it."""
    scaling, scaled = Concatenation.fit({"embedding": Vectors(x)})
    rows, y = np.nonzero(shares)
    task = Task(Sample(scaled[rows], y, shares[rows, y]), None, groups[rows], shares.shape[1])
    fitted = fit_logistic(task, None, SEED)
    weight = fitted["weight"] / scaling.scale
    bias = fitted["bias"] - weight @ scaling.mean
    # Centred on the classes' mean, so that no class's logit is always zero.
    arrays = {"weight": weight - weight.mean(0), "bias": bias - bias.mean()}
    return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}


def _logits(probe: Arrays, x: Floats) -> Floats:
    logits: Floats = x @ probe["weight"].T + probe["bias"]
    return logits


def _score(logits: Floats, values: Floats, y: Integers | None) -> dict[str, Any]:
    """`r` is Pearson's, between the sentiment and the positive logit less the negative one."""
    leaning = logits[:, -1] - logits[:, 0]
    return {
        "pictures": len(values),
        "r": float(np.corrcoef(leaning, values)[0, 1]) if values.std() and leaning.std() else None,
        "accuracy": None if y is None else float(np.mean(logits.argmax(1) == y)),
    }
