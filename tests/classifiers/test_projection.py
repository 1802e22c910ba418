"""The additive projection, of models whose logits are known."""

import numpy as np
import pytest
from scipy.special import logit

from memefuse.classifiers import Vectors
from memefuse.classifiers.calibration import softmax
from memefuse.classifiers.projection import Modalities, project

PARTS = Modalities(["picture"], ["text"])


def blocks(seed, count, names=("picture", "text")):
    random = np.random.default_rng(seed)
    return {name: Vectors(random.normal(size=(count, 1))) for name in names}


def model(score):
    def predict(inputs):
        logits = score(**{name: block.values[:, 0] for name, block in inputs.items()})
        return softmax(np.stack([0 * logits, logits], 1))[None]

    return predict


def test_an_additive_model_is_its_own_projection_however_curved():
    predict, memes = model(lambda picture, text: np.sin(3 * picture) + text**2), blocks(0, 50)
    np.testing.assert_allclose(project(predict, memes, blocks(1, 3), PARTS), predict(memes))


def test_with_all_memes_as_partners_it_is_the_least_squares_fit_but_for_a_constant():
    def score(picture, text):
        return picture * text + np.tanh(picture - text)

    memes = blocks(0, 12)
    table = score(memes["picture"].values, memes["text"].values.T)  # Each picture by each text.
    rows, columns = np.indices(table.shape).reshape(2, -1)
    terms = np.hstack([np.eye(12)[rows], np.eye(12)[columns]])
    fitted = (terms @ np.linalg.lstsq(terms, table.ravel())[0])[rows == columns]
    found = logit(project(model(score), memes, memes, PARTS)[0, :, 1])
    assert np.ptp(found - fitted) == pytest.approx(0, abs=1e-9)


def test_a_feature_of_both_modalities_keeps_its_own_value():
    predict = model(lambda picture, text, both: picture + text + 2 * both)
    memes, partners = (blocks(seed, 9, ("picture", "text", "both")) for seed in (0, 1))
    np.testing.assert_allclose(project(predict, memes, partners, PARTS), predict(memes))
