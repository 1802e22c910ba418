"""`fit text-sentiment`, which trains a LoRA adapter, and `fit image-sentiment`, a linear probe."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from memefuse.cache import digest_json, write_atomically, write_json
from memefuse.classifiers import Vectors
from memefuse.classifiers.base import Sample, Task
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.folds import hold_out, most_folds
from memefuse.classifiers.fusion import Concatenation
from memefuse.classifiers.linear import fit_logistic, logistic_logits
from memefuse.classifiers.state import Arrays
from memefuse.features.fitted import WEIGHTS_FILE
from memefuse.features.image_encoder import ImageEncoder, TimmModel
from memefuse.features.sentiment import DESCRIPTION_FILE, ProbeDescription, TextSentiment
from memefuse.features.sentiment.polarity import THREE_CLASSES, TWO_CLASSES
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.fitting.job import (
    AdapterSettings,
    Split,
    check_settings,
    claim_folder,
    finish,
    is_fitted,
)
from memefuse.pipeline.fitting.sentiment_corpus import (
    Corpus,
    find_column,
    read_image_corpus,
    read_text_corpus,
)
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.runs.run_folder import Run
from memefuse.pipeline.stages.fill import fill_cache

log = logging.getLogger(__name__)

TEXT_STAGE, IMAGE_STAGE = "text-sentiment", "image-sentiment"
# Ratings this near the middle of their scale, which runs from -1 to 1, are neutral.
NEUTRAL_REACH = 1 / 3
GROUP_COLUMNS = ("theme", "group")
FOLDS = 5
SEED = 0


@as_input_errors()
def fit_text_sentiment(
    corpus: str | Path,
    base: str = "roberta",
    *,
    out: str | Path | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    scale: tuple[float, float] | None = None,
    dev_only: bool = False,
    options: Options | None = None,
    **settings: float,
) -> Run:
    """Train a LoRA adapter and a classification head for text sentiment, on a frozen encoder.

    The best epoch on the dev split is kept. If the corpus has no dev split, one is held out. After
    an interruption, the same call resumes the training.

    Args:
        corpus: A folder of SST's `stsa` files, or a manifest of texts with a sentiment or a rating.
        base: The recipe's stage whose text encoder is adapted.
        out: The folder to save the adapter in. By default, `models/text-sentiment`.
        text_column: The manifest's column of texts. By default it is found by its name.
        label_column: The column of sentiments or ratings. By default it is found by its name.
        scale: The most negative and the most positive rating. By default they are inferred from the
            ratings outside the test split. The middle third of the scale counts as neutral.
        dev_only: Do not score the test split, as when tuning hyperparameters.
        options: The cache, the recipe and the device.
        **settings: Hyperparameters, named as the flags of `memefuse fit text-sentiment` are. They
            are `epochs`, `rank`, `texts_per_step`, `learning_rate` and `seed`.

    Returns:
        The adapter's folder and its metrics, with the `accuracy` under `dev`, and under `test` if
        that was scored.

    Raises:
        InputError: If the corpus, the base or a setting is unusable, or `out` holds a different
            adapter.
    """
    options = options or Options()
    chosen = check_settings(AdapterSettings, settings)
    folder = claim_folder(out, TEXT_STAGE, DESCRIPTION_FILE)
    data = read_text_corpus(corpus, text_column, label_column, scale)
    texts = [row.text or "" for row in data.rows.memes]
    classes, y = _classes(data)
    rows = _split(data, texts, y, classes, chosen.seed)

    from memefuse.pipeline.fitting.adapter import AdapterTrainer  # Importing torch takes seconds.

    train, dev, test = (Split([texts[row] for row in part], y[part]) for part in rows)
    content = [[part.texts, part.y.tolist()] for part in (train, dev)]
    trainer = AdapterTrainer(base, options, content, len(train.texts), chosen)
    trainer.train(classes, train, dev, chosen, folder / DESCRIPTION_FILE)
    saved = TextSentiment(model=str(folder))
    scores = trainer.score(saved, "logits", _accuracy, dev, None if dev_only else test)
    return finish(folder, stage=TEXT_STAGE, classes=list(classes), **scores)


def _accuracy(y: Integers, logits: Floats) -> dict[str, Any]:
    return {"accuracy": float(np.mean(logits.argmax(1) == y))}


def _classes(corpus: Corpus) -> tuple[tuple[str, ...], Integers]:
    signs = np.where(abs(corpus.values) < NEUTRAL_REACH - 1e-9, 0, np.sign(corpus.values))
    if (signs == 0).any():
        return THREE_CLASSES, signs.astype(int) + 1
    return TWO_CLASSES, (signs > 0).astype(int)


def _split(
    corpus: Corpus, texts: list[str], y: Integers, classes: tuple[str, ...], seed: int
) -> tuple[Integers, Integers, Integers]:
    """The rows to train on, to choose the epoch by, and to test on."""
    roles = np.array([role_of(row.split) or "" for row in corpus.rows.memes])
    train, dev, test = (np.flatnonzero(roles == role) for role in ("train", "val", "test"))
    for index in set(range(len(classes))) - set(y[train]):
        raise InputError(f"{corpus.rows.path}: no training text is {classes[index]}. Add some.")
    if not len(dev):
        copies = np.unique([texts[row] for row in train], return_inverse=True)[1]
        train, dev = (train[part] for part in hold_out(y[train], copies, seed))
        log.info("the corpus has no dev split, so %d training texts are held out as one", len(dev))
    return train, dev, test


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
    folder = claim_folder(out, IMAGE_STAGE, DESCRIPTION_FILE)
    data = read_image_corpus(corpus, images, image_column, label_column, scale)
    grouped_by = find_column(data.rows, group_column, GROUP_COLUMNS, "--group-column")
    cached = fill_cache(data.rows, recipe, [backbone], options, one_view=True)

    keys = {r: key for r, key in enumerate(cached.outputs[backbone].keys) if isinstance(key, str)}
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
    is_fitted(folder / DESCRIPTION_FILE, description, "a probe")  # Refuses a different one.

    def fit(part: Integers) -> Arrays:
        if not shares[part].any(0).all():
            raise InputError(
                f"{data.rows.path} has too few training pictures, or groups of them, to "
                f"cross-validate. Each of {', '.join(data.classes)} needs several."
            )
        return _fit_probe(x[part], shares[part], groups[part])

    def score(part: Integers, logits: Floats) -> dict[str, Any]:
        """`r` is Pearson's, between the sentiment and the positive minus the negative logit."""
        margin, truth = logits[:, -1] - logits[:, 0], values[part]
        r = float(np.corrcoef(margin, truth)[0, 1]) if truth.std() and margin.std() else None
        accuracy = (
            {"accuracy": None} if data.is_rated else _accuracy(shares[part].argmax(1), logits)
        )
        return {"pictures": len(part), "r": r, **accuracy}

    probe, is_positive = fit(train), values[train] > np.mean(values[train])
    folds = most_folds(is_positive.astype(int), groups[train], FOLDS, SEED)
    out_of_fold = np.zeros_like(shares)
    for kept, held in folds or [(train[:0], train)]:
        out_of_fold[train[held]] = logistic_logits(fit(train[kept]), x[train[held]])
    metrics: dict[str, Any] = {
        "stage": IMAGE_STAGE,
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
        metrics["test"] = score(test, logistic_logits(probe, x[test]))
    write_json(folder / DESCRIPTION_FILE, description.model_dump())
    with write_atomically(folder / WEIGHTS_FILE) as temporary:
        temporary.write_bytes(save(probe))
    return finish(folder, **metrics)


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
