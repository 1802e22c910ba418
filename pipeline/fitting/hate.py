"""`fit hate-text`: training a LoRA adapter on texts that are labelled hateful or not."""

import logging
from collections.abc import Sequence, Set
from contextlib import suppress
from math import inf
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import regex

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.metrics import auroc
from memefuse.features.fitted import WEIGHTS_FILE
from memefuse.features.hate import CLASSES, DESCRIPTION_FILE, HateText, plain
from memefuse.features.language import main_language
from memefuse.pipeline.data import Dataset, Meme, read_dataset
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.data.sentences import read_sentences
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.fitting.augmenting import LETTER, augment, with_mentions
from memefuse.pipeline.fitting.job import (
    HateAdapterSettings,
    Split,
    check_settings,
    claim_folder,
    finish,
)
from memefuse.pipeline.options import Options
from memefuse.pipeline.runs.run_folder import Run

log = logging.getLogger(__name__)

STAGE = "hate-text"
FIRST_ROUND = "first-round"  # The subfolder that holds that adapter until the second is done.
MOST_DEV_TEXTS = 1000


@as_input_errors()
def fit_hate_text(
    corpus: str | Path,
    base: str = "roberta",
    *,
    out: str | Path | None = None,
    exclude: str | Path | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    hateful: Sequence[str] = (),
    dev_only: bool = False,
    options: Options | None = None,
    **settings: float,
) -> Run:
    """Train a LoRA adapter for the stage `hate-text`, on a frozen encoder.

    The texts are changed to look like a meme's: without punctuation, and misread by OCR. If the
    corpus has no dev split, one is held out. After an interruption, the same call resumes.

    Args:
        corpus: A dataset of texts that are labelled hateful or not, as `read_dataset` takes it.
        base: The recipe's stage whose text encoder is adapted.
        out: The folder to save the adapter in. By default, `models/hate-text`.
        exclude: A table of sentences, as `audit` takes it. Training texts that are in it are left
            out.
        text_column: The manifest's column of texts. By default it is found by its name.
        label_column: The column of labels. By default it is found by its name.
        hateful: As for `read_dataset`.
        dev_only: Do not score the test split, as when tuning hyperparameters.
        options: The cache, the recipe and the device.
        **settings: Hyperparameters, named as the flags of `memefuse fit hate-text` are. They are
            `epochs`, `rank`, `texts_per_step`, `learning_rate`, `seed` and `max_words`.

    Returns:
        The adapter's folder and its metrics, with the `auroc` and the `accuracy` under `dev`, and
        under `test` if that was scored.

    Raises:
        InputError: If the corpus, the base or a setting is unusable, or `out` holds a different
            adapter.
    """
    options, chosen = options or Options(), check_settings(HateAdapterSettings, settings)
    folder = claim_folder(out, STAGE, DESCRIPTION_FILE)
    data = read_hate_corpus(corpus, text_column, label_column, hateful)
    excluded = {_words(each.text) for each in read_sentences(exclude)} if exclude else set()
    random = Random(chosen.seed)
    train, dev, test = split_texts(data.memes, random, excluded, chosen.max_words)
    if len({*train.y}) < 2 or not dev.texts:
        raise InputError(
            f"{data.path} has too few training texts of up to {chosen.max_words} words. It needs "
            "both hateful and harmless ones, and at least eight."
        )

    from memefuse.pipeline.fitting.adapter import AdapterTrainer  # Importing torch takes seconds.

    pairs = [[*zip(part.texts, part.y.tolist(), strict=True)] for part in (train, dev)]
    trainer = AdapterTrainer(base, options, pairs, len(train.texts), chosen)
    watched = Split([*map(plain, dev.texts)], dev.y)

    # The passes are drawn first and trained on as one, so that batches go by their noisy lengths.
    is_english = main_language(train.texts) == "en"
    passes = (augment(train.texts, train.y, random, is_english) for _ in range(chosen.epochs))
    noisy = Split.of([pair for each in passes for pair in each])
    once = chosen.model_copy(update={"epochs": 1})
    final, first = folder / DESCRIPTION_FILE, folder / FIRST_ROUND / DESCRIPTION_FILE
    if not (is_english and final.exists()):
        trainer.train(BINARY_CLASSES, noisy, watched, once, first if is_english else final)
    if is_english:  # A short second round adds the harmless mentions.
        gentler = once.model_copy(update={"learning_rate": chosen.learning_rate / 2})
        mixed = Split.of([*with_mentions(train, random, lambda text: _words(text) in excluded)])
        trainer.train(CLASSES, mixed, watched, gentler, final, start=first.parent)
        for name in (DESCRIPTION_FILE, WEIGHTS_FILE):
            first.with_name(name).unlink(missing_ok=True)
        with suppress(OSError):
            first.parent.rmdir()

    saved = HateText(model=str(folder))
    scores = trainer.score(saved, "log_odds", measure, dev, None if dev_only else test)
    return finish(folder, stage=STAGE, **scores)


def read_hate_corpus(
    corpus: str | Path, text_column: str | None, label_column: str | None, hateful: Sequence[str]
) -> Dataset:
    data = read_dataset(corpus, text_column=text_column, label_column=label_column, hateful=hateful)
    if data.classes != BINARY_CLASSES:
        raise InputError(f"{data.path} has over two classes. Name the hateful ones with --hateful.")
    return data


def measure(y: Integers, log_odds: Floats) -> dict[str, Any]:
    accuracy = float(np.mean((log_odds[:, 0] > 0) == y))
    return {"auroc": auroc(y, np.hstack([-log_odds, log_odds])), "accuracy": accuracy}


def split_texts(
    memes: Sequence[Meme], random: Random, excluded: Set[str] = frozenset(), max_words: float = inf
) -> tuple[Split, Split, Split]:
    """The texts to train on, to watch the loss on, and to test on. The first shares none."""
    labelled = [
        (role_of(m.split), m.text, m.label) for m in memes if m.text and m.label is not None
    ]
    train, dev, test = (
        [(text, label) for own, text, label in labelled if own == role]
        for role in ("train", "val", "test")
    )
    held = {*excluded, *(_words(text) for text, _ in dev + test)}
    short = [(text, label) for text, label in train if len(text.split()) <= max_words]
    train = [pair for pair in short if _words(pair[0]) not in held]
    log.info("texts left out, since they are also tested on: %d", len(short) - len(train))
    if not dev:
        distinct = sorted({_words(text) for text, _ in train})
        held = {*random.sample(distinct, min(MOST_DEV_TEXTS, len(distinct) // 8))}
        dev = [pair for pair in train if _words(pair[0]) in held]
        train = [pair for pair in train if _words(pair[0]) not in held]
        log.info("the corpus has no dev split, so %d training texts are held out as one", len(dev))
    return Split.of(train), Split.of(dev), Split.of(test)


def _words(text: str) -> str:
    return " ".join(regex.findall(f"(?V1){LETTER}+", text.lower()))
