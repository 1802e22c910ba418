"""Each fusion, RGCL's retrieval, the kernel SVM, and the second label."""

import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from memefuse.classifiers import HEADS, HeadError, Sequences, Validation, Vectors, load_head, take
from memefuse.classifiers.blocks import Labels
from memefuse.classifiers.metrics import auroc
from memefuse.classifiers.stacked_mlp import retrieve

from helpers import edit_row, read_jsonl

LEARNED = ["gated", "bilinear", "product"]
QUICK = {"learning_rate": 0.01, "seeds": 2, "max_checks": 4, "width": 32, "fusion_width": 32}


def puzzle(seed, classes=2, count=360):
    """The label is the sum of what two blocks hold, so that neither says anything alone."""
    random = np.random.default_rng(seed)
    a, b = random.integers(classes, size=(2, count))
    blocks = {
        name: 5 * np.eye(5)[k] + random.normal(size=(count, 5)) for name, k in (("a", a), ("b", b))
    }
    return {n: Vectors(x.astype(np.float32)) for n, x in blocks.items()}, (a + b) % classes


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("name", "fusion"), [*(("mlp", f) for f in LEARNED), ("rgcl", "product")])
def test_a_learned_fusion_joins_its_features(name, fusion, classes, tmp_path):
    head = HEADS[name](fusion=fusion, **QUICK).fit(*puzzle(0, classes))
    inputs, y = puzzle(1, classes)
    proba = head.predict_proba(inputs)
    assert auroc(y, proba) > 0.95
    head.save(tmp_path)
    row = take(dict(reversed(inputs.items())), np.array([7]))
    np.testing.assert_allclose(load_head(tmp_path).predict_proba(row)[0], proba[7], atol=1e-5)


@pytest.mark.parametrize(("name", "fusion"), [*(("mlp", f) for f in LEARNED), ("rgcl", "concat")])
def test_each_seed_learns_what_it_would_alone(name, fusion):
    held, settings = Validation(*puzzle(1)), {"fusion": fusion, "max_checks": 2}
    together = HEADS[name](seeds=2, **settings).fit(*puzzle(0), held).predict_seeds(held.inputs)
    alone = HEADS[name](seeds=1, seed=1, **settings).fit(*puzzle(0), held)
    np.testing.assert_allclose(together[1], alone.predict_proba(held.inputs), atol=1e-3)


@pytest.mark.parametrize("name", [n for n in HEADS if "late" in HEADS[n].fusions])
def test_late_fusion_is_the_mean_of_a_model_for_each_feature(name, tmp_path):
    (inputs, y), held = puzzle(0, 3, 90), Validation(*puzzle(1, 3, 60))
    settings = {"seeds": 1} | ({"max_checks": 2} if name in ("mlp", "rgcl") else {})
    HEADS[name](fusion="late", **settings).fit(inputs, y, held).save(tmp_path)
    apart = [
        HEADS[name](**settings)
        .fit({n: inputs[n]}, y, Validation({n: held.inputs[n]}, held.y))
        .predict_proba({n: held.inputs[n]})
        for n in inputs
    ]
    late = load_head(tmp_path).predict_proba(held.inputs)
    np.testing.assert_allclose(late, np.mean(apart, 0), atol=1e-4)


def sequences(seed, classes):
    """Each side hides its part of the label in one of its positions. Some have no regions."""
    random, (inputs, y) = np.random.default_rng(seed), puzzle(seed, classes)
    blocks = {}
    for name, block in inputs.items():
        rows = [
            np.vstack([random.normal(size=(random.integers(3), 5)) / 3, x]) for x in block.values
        ]
        rows[0] = rows[0][: 0 if name == "a" else None]
        blocks[name] = Sequences(
            lambda wanted, rows=rows: [rows[r] for r in wanted], np.arange(len(y))
        )
    return {**blocks, "v": Vectors(random.normal(size=(len(y), 2)))}, y


@pytest.mark.parametrize("classes", [2, 3])
def test_coattention_learns_and_padding_changes_nothing(classes, tmp_path):
    head = HEADS["coattention"](seeds=1, width=32, learning_rate=0.01, epochs=20)
    head.fit(*sequences(0, classes)).save(tmp_path)
    inputs, y = sequences(1, classes)
    proba = load_head(tmp_path).predict_proba(inputs)
    assert auroc(y, proba) > 0.9
    alone = [head.predict_proba(take(inputs, np.array([row])))[0] for row in range(6)]
    np.testing.assert_allclose(np.log(alone), np.log(proba[:6]), atol=1e-3)
    with pytest.raises(HeadError, match="trained on widths"):
        head.predict_proba({"a": inputs["a"], "b": inputs["b"]})


def test_retrieval_finds_the_nearest_of_each_label_outside_its_group():
    angles = torch.tensor([0.0, 0.01, 0.3, 0.5, 1.0, 2.0])
    states = torch.stack([angles.cos(), angles.sin()], 1)[None]
    same, other = retrieve(
        states, torch.tensor([0, 0, 1, 0, 1, 2]), torch.tensor([0, 0, 1, 2, 3, 4])
    )
    assert same[0].tolist() == [3, 3, 4, 1, 2, 5]
    assert other[0].tolist() == [2, 2, 3, 2, 3, 4]


def test_rgcls_loss_draws_the_classes_apart_and_neighbours_can_vote(tmp_path):
    inputs, y = puzzle(0)

    def nearest_rival(head):
        [states] = head.fit(inputs, y)._states(head._arrays, head._scaling()(inputs))
        unit = states / np.linalg.norm(states, axis=1, keepdims=True)
        return np.where(y[:, None] != y, unit @ unit.T, -1).max(1).mean()

    settings = {"seeds": 1, "learning_rate": 0.01, "max_checks": 10}
    rgcl = HEADS["rgcl"](margin=0.9, neighbours=20, **settings)
    assert nearest_rival(rgcl) < nearest_rival(HEADS["mlp"](**settings)) - 0.1
    rgcl.save(tmp_path)
    assert auroc(puzzle(1)[1], load_head(tmp_path).predict_proba(puzzle(1)[0])) > 0.95


def test_the_svm_ranks_as_scikit_learns_does():
    (inputs, y), held = puzzle(0), Validation(*puzzle(1))
    head = HEADS["svm"]().fit(inputs, y, held)
    model = SVC(gamma="auto", class_weight="balanced").fit(head._scaling()(inputs), y)
    proba = head.predict_proba(held.inputs)
    margins = model.decision_function(head._scaling()(held.inputs))
    assert np.corrcoef(np.log(proba[:, 1] / proba[:, 0]), margins)[0, 1] > 0.9999


def test_a_second_label_is_learnt_and_never_read():
    (inputs, y), held = puzzle(0), Validation(*puzzle(1))
    second = np.where(np.arange(len(y)) % 3, inputs["a"].values.argmax(1), -1)

    def proba(labels):
        head = HEADS["mlp"](auxiliary="target", auxiliary_weight=5.0, **QUICK | {"seeds": 1})
        return head.fit({**inputs, "second": Labels(labels)}, y, held).predict_proba(held.inputs)

    taught = proba(second)
    assert auroc(held.y, taught) > 0.95
    assert abs(taught - proba(np.roll(second, 3))).max() > 0.05


@pytest.mark.usefixtures("filled_cache")
def test_harmemes_target_is_a_second_label(train, data):
    for index, row in enumerate(read_jsonl(data / "train.jsonl")):
        labels = ["very harmful", ["individual", "society"][index % 4 // 2]]
        edit_row(data / "train.jsonl", index, label=labels if row["label"] else ["not harmful"])
    assert train("--set", "auxiliary=label").json["test"]["auroc"] > 0.9


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--head linear --fusion gated", "gated fusion has weights, which this head cannot learn"),
        ("--head mute --fusion late", "has concat fusion built in"),
        ("--head ngram --fusion late", "nothing to fuse"),
        ("--fusion sum", "Choose from concat, late, gated"),
        ("--fusion product --features image", "there is only one"),
        ("--fusion coattention --features image.grid,text", "needs two sequences"),
        ("--head svm --set auxiliary=label", "`auxiliary`: no such setting"),
        ("--set auxiliary=target", "no column 'target'"),
    ],
)
def test_what_makes_no_sense_is_refused(flags, message, train):
    assert message in train(*flags.split()).error


def test_coattention_runs_on_cached_sequences(train):
    flags = ["--fusion", "coattention", "--features", "image.grid,bert.tokens", "--seeds", 1]
    flags += ["--set", "epochs=10", "--set", "width=32", "--set", "learning_rate=0.005"]
    assert train(*flags).json["test"]["auroc"] > 0.9
