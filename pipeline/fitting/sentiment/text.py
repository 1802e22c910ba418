"""`fit text-sentiment`: training a LoRA adapter for sentiment on labelled texts."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.cache import digest_json, write_json
from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.folds import hold_out
from memefuse.features.sentiment import TextSentiment
from memefuse.features.sentiment.checkpoint import DESCRIPTION_FILE
from memefuse.features.sentiment.polarity import THREE_CLASSES, TWO_CLASSES
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.fitting.job import check_settings, claim_folder
from memefuse.pipeline.fitting.sentiment.corpus import Corpus, read_text_corpus
from memefuse.pipeline.fitting.settings import AdapterSettings
from memefuse.pipeline.fitting.texts import Split, encode, open_base
from memefuse.pipeline.options import Options
from memefuse.pipeline.runs.run_folder import METRICS_FILE, Run

log = logging.getLogger(__name__)

STAGE = "text-sentiment"
# Ratings this near the middle of their scale, which runs from -1 to 1, are neutral.
NEUTRAL_REACH = 1 / 3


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
    folder = claim_folder(out, STAGE, DESCRIPTION_FILE)
    data = read_text_corpus(corpus, text_column, label_column, scale)
    texts = [row.text or "" for row in data.rows.memes]
    classes, y = _classes(data)
    rows = _split(data, texts, y, classes, chosen.seed)
    encoder = open_base(base, options)

    # These import torch, which takes seconds.
    from memefuse.features.device import Device
    from memefuse.pipeline.fitting.adapter import train_adapter

    device = Device(options.device)
    train, dev, test = (Split([texts[row] for row in part], y[part]) for part in rows)
    training = {
        "corpus": digest_json([[part.texts, part.y.tolist()] for part in (train, dev)]),
        "texts": len(train.texts),
        "settings": chosen.model_dump(),
    }
    train_adapter(encoder, classes, train, dev, chosen, training, folder / DESCRIPTION_FILE, device)

    # The scores are those of the saved file. Only now is the test split read.
    saved = TextSentiment(model=str(folder)).load(device)
    metrics: dict[str, Any] = {"stage": STAGE, "classes": list(classes)}
    for name, split in {"dev": dev, **({} if dev_only else {"test": test})}.items():
        if split.texts:
            accuracy = np.mean(encode(saved, split.texts, "logits").argmax(1) == split.y)
            metrics[name] = {"texts": len(split.texts), "accuracy": float(accuracy)}
    write_json(folder / METRICS_FILE, metrics)
    return Run(folder, metrics)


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
