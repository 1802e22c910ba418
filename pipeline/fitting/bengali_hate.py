"""`fit bengali-hate`: training a linear probe on the character n-grams of Bengali texts."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from memefuse.cache import digest_json, write_atomically, write_json
from memefuse.features.fitted import WEIGHTS_FILE, Description
from memefuse.features.hate.bengali import (
    BENGALI_HATE,
    BUCKETS,
    DESCRIPTION_FILE,
    bengali_words,
    buckets_of,
    log_odds,
)
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.fitting.augmenting import compose
from memefuse.pipeline.fitting.hate import measure, read_hate_corpus, split_texts
from memefuse.pipeline.fitting.job import Split, claim_folder, finish, is_fitted
from memefuse.pipeline.runs.run_folder import Run

# A corpus names groups mostly in hate. So each text is repeated with a random group's name and its
# own label, which teaches that a name alone says nothing.
COPIES_WITH_A_NAME = 3
INVERSE_PENALTY = 2.5  # The log-odds are then calibrated on the dev split of the shipped probe.


@as_input_errors()
def fit_bengali_hate(
    corpus: str | Path,
    *,
    out: str | Path | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    hateful: Sequence[str] = (),
    dev_only: bool = False,
) -> Run:
    """Train a probe for the stage `bengali-hate`. It takes seconds, and needs no other model.

    Texts with no Bengali letters are left out. If the corpus has no dev split, one is held out.

    Args:
        corpus: A dataset of texts that are labelled hateful or not, as `read_dataset` takes it.
        out: The folder to save the probe in. By default, `models/bengali-hate`.
        text_column: The manifest's column of texts. By default it is found by its name.
        label_column: The column of labels. By default it is found by its name.
        hateful: As for `read_dataset`.
        dev_only: Do not score the test split.

    Returns:
        The probe's folder and its metrics, with the `auroc` and the `accuracy` under `dev`, and
        under `test` if that was scored.

    Raises:
        InputError: If the corpus is unusable, or `out` holds a different probe.
    """
    folder, random = claim_folder(out, BENGALI_HATE, DESCRIPTION_FILE), Random(0)
    data = read_hate_corpus(corpus, text_column, label_column, hateful)
    train, dev, test = split_texts([m for m in data.memes if bengali_words(m.text or "")], random)
    if len({*train.y}) < 2 or not dev.texts:
        raise InputError(
            f"{data.path} has too few training texts in Bengali letters. It needs both hateful and "
            "harmless ones, and at least eight. For another script, use `memefuse fit hate-text`."
        )
    training = {"corpus": digest_json([train.texts, train.y.tolist()]), "texts": len(train.texts)}
    description = Description(classes=[*BINARY_CLASSES], training=training)
    is_fitted(folder / DESCRIPTION_FILE, description, "a probe")  # Refuses a different one.
    probe = _fit(train, random)
    write_json(folder / DESCRIPTION_FILE, description.model_dump())
    with write_atomically(folder / WEIGHTS_FILE) as temporary:
        temporary.write_bytes(save(probe))

    def score(part: Split) -> dict[str, Any]:
        said = np.array([[log_odds(probe, text)] for text in part.texts])
        return {"texts": len(part.texts), **measure(part.y, said)}

    tested = {"test": score(test)} if test.texts and not dev_only else {}
    return finish(folder, stage=BENGALI_HATE, dev=score(dev), **tested)


def _fit(train: Split, random: Random) -> dict[str, NDArray[Any]]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    named = [f"{t} {compose('bengali_name', random)}" for t in train.texts * COPIES_WITH_A_NAME]
    tfidf = TfidfVectorizer(analyzer=buckets_of, vocabulary=range(BUCKETS), lowercase=False)
    tfidf.fit(train.texts)
    model = LogisticRegression(C=INVERSE_PENALTY, class_weight="balanced", max_iter=1000)
    model.fit(tfidf.transform(train.texts + named), np.tile(train.y, 1 + COPIES_WITH_A_NAME))
    arrays = {"idf": tfidf.idf_, "weight": model.coef_[0], "bias": model.intercept_}
    return {name: array.astype(np.float16) for name, array in arrays.items()}
