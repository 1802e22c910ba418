"""Heads that learn how much each feature is worth."""

import json
from pathlib import Path

import numpy as np
import pytest

from memefuse.classifiers import HEADS, Vectors
from memefuse.classifiers.metrics import auroc


def memes(seed, count=400):
    """A narrow feature that tells the label, among wide ones that tell nothing."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    inputs = {name: rng.normal(size=(count, 300)) for name in ("junk", "more junk")}
    inputs["signal"] = rng.normal(size=(count, 4)) + 0.8 * y[:, None]
    return {name: Vectors(values.astype(np.float32)) for name, values in inputs.items()}, y


@pytest.mark.parametrize("name", ["mlp", "ridge", "svm", "knn", "linear"])
def test_features_of_noise_do_little_harm(name):
    (inputs, y), (unseen, truth) = memes(0), memes(1, 2000)

    def score(names, **settings):
        head = HEADS[name](seeds=2, **settings).fit({n: inputs[n] for n in names}, y)
        return auroc(
            truth, head.predict_proba({n: unseen[n] for n in names})
        ), head.report.feature_weights

    (alone, _), (plain, none) = score(["signal"]), score(inputs, weigh_features=False)
    weighed, weights = score(inputs, weigh_features=True)
    assert weighed > max(alone - 0.02, plain + 0.02) and none is None
    assert sum(weights.values()) == pytest.approx(1)
    assert weights["signal"] > weights["more junk"]


def test_two_features_that_tell_only_together_keep_their_weight():
    rng = np.random.default_rng(0)
    inputs = {n: rng.normal(size=(400, w)) for n, w in (("junk", 50), ("a", 1), ("b", 1))}
    y = (inputs["a"] * inputs["b"] > 0).ravel().astype(int)
    weights = (
        HEADS["ridge"]().fit({n: Vectors(v) for n, v in inputs.items()}, y).report.feature_weights
    )
    assert min(weights["a"], weights["b"]) > 3 * weights["junk"]


def test_copies_do_not_make_noise_look_useful():
    (inputs, y), groups = memes(0, 200), np.arange(200).repeat(4)
    copies = {name: block.take(groups) for name, block in inputs.items()}
    once = HEADS["ridge"]().fit(inputs, y).report.feature_weights
    grouped = HEADS["ridge"]().fit(copies, y[groups], groups=groups).report.feature_weights
    assert grouped == pytest.approx(once, abs=0.01)


@pytest.mark.usefixtures("blank_plots", "filled_cache")
def test_train_and_the_report_show_the_weights(cli, data, recipe, ablate):
    printed = cli("train", data, "--recipe", recipe, "--features", "text,image", "--out", "run").out
    weights = json.loads(Path("run/metrics.json").read_text())["feature_weights"]
    assert weights["image.embedding"] > weights["text.embedding"]  # The tint gives the label.
    assert f"image.embedding {weights['image.embedding']:.3f}" in " ".join(printed.split())
    assert ablate("--features", "text,image").code == 0
    table = Path("out/report.html").read_text().partition('id="weights"')[2]
    assert f"{weights['image.embedding']:.3f}" in table.partition("</table>")[0]
