"""`fit image-sentiment`: training a linear probe for sentiment on image embeddings."""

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
from memefuse.features.fitted import WEIGHTS_FILE, read_checkpoint_json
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
    """Train a linear probe for image sentiment, on the cached embeddings of a backbone.

    The probe is trained on all pictures outside the test split, and cross-validated on them in up
    to five grouped folds.

    Args:
        corpus: A manifest of pictures with a sentiment or a rating, or a folder with a subfolder
            for each sentiment, such as `negative/` and `positive/`.
        backbone: The recipe's stage that embeds the pictures.
        out: The folder to save the probe in. By default, `models/image-sentiment`.
        images: The folder or archive that holds a manifest's pictures.
        image_column: The manifest's column of pictures. By default it is found by its name.
        label_column: The column of sentiments or ratings. By default it is found by its name.
        group_column: Pictures with the same value in this column stay in one fold. By default,
            `theme` or `group`, if the manifest has one.
        scale: The most negative and the most positive rating. By default they are inferred from the
            ratings outside the test split.
        dev_only: Do not score the test split, as when comparing backbones.
        options: The cache, the recipe and the device.

    Returns:
        The probe's folder and its metrics, with Pearson's `r` and the `accuracy` under `cv`, and
        under `test` if that was scored. The accuracy is None for ratings.

    Raises:
        InputError: If the corpus is unusable or too small, or `out` holds a different probe.
    """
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
    # A picture without a group is grouped with its exact copies.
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
    if path.exists() and read_checkpoint_json(path, ProbeDescription, "a probe") != description:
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
    out_of_fold = np.zeros_like(shares)
    for kept, held in folds or [(train[:0], train)]:
        out_of_fold[train[held]] = _logits(fit(train[kept]), x[train[held]])
    metrics: dict[str, Any] = {
        "stage": STAGE,
        "settings": {"extractor": "sentiment-probe", "backbone": backbone},
        "classes": list(data.classes),
        "failed": len(cached.failures),
        "cv": {
            **score(train, out_of_fold[train]),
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
    """Logistic regression on soft labels: a picture is a weighted sample of each of its classes."""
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
    """`r` is Pearson's correlation of the sentiment with the positive minus the negative logit."""
    margin = logits[:, -1] - logits[:, 0]
    return {
        "pictures": len(values),
        "r": float(np.corrcoef(margin, values)[0, 1]) if values.std() and margin.std() else None,
        "accuracy": None if y is None else float(np.mean(logits.argmax(1) == y)),
    }
