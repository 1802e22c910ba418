"""The contract, over every head that reads cached features alone."""

import json
from typing import ClassVar

import numpy as np
import pytest
import torch

from memefuse.classifiers import (
    HEADS,
    HeadError,
    Sequences,
    Texts,
    Validation,
    Vectors,
    boosting,
    check_head,
    load_head,
    take,
)
from memefuse.classifiers.base import Needs
from memefuse.classifiers.folds import grouped_folds
from memefuse.classifiers.metrics import auroc
from memefuse.classifiers.neural.head import Examples, NetworkHead

from helpers import VECTOR_HEADS

# test_text_heads.py and test_fusions.py hold the others to the same contract.
every_head = pytest.mark.parametrize("name", VECTOR_HEADS)

SLOWLY = {"mlp": {"learning_rate": 0.0003, "max_checks": 40}}


def problem(count=240, classes=2, seed=0, gap=3.0):
    """Block `a` holds the signal, on a scale of its own; `b` is noise and a constant."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % classes
    a = rng.normal(size=(count, 6)) + gap * np.eye(6)[y]
    b = np.hstack([rng.normal(size=(count, 4)), np.ones((count, 1))])
    return {"a": Vectors((a / 1000 + 5).astype(np.float32)), "b": Vectors(b.astype(np.float32))}, y


def make(name, **settings):
    """The problem is so easy that a network's loss would fall for as long as it was let."""
    limit = {"mlp": {"max_checks": 5}, "rgcl": {"max_checks": 5}, "mute": {"epochs": 15}}.get(name)
    return HEADS[name](**{**({"learning_rate": 0.003, **limit} if limit else {}), **settings})


def fitted(name, classes=2, **settings):
    return make(name, **{"seeds": 2, **settings}).fit(*problem(classes=classes))


@every_head
def test_keeps_the_contract(name):
    check_head(make(name, seeds=2), problem, min_auroc=0.95)


@pytest.mark.parametrize("name", ["mlp", "lightgbm", "mute"])
def test_each_seed_learns_what_it_would_alone(name):
    validation = Validation(*problem(seed=1))
    together = make(name, seeds=3).fit(*problem(), validation).predict_seeds(validation.inputs)
    alone = make(name, seeds=1, seed=2).fit(*problem(), validation)
    np.testing.assert_allclose(together[2], alone.predict_proba(validation.inputs), atol=1e-4)
    assert abs(together[0] - together[1]).max() > 1e-3


@every_head
def test_a_lone_block_is_left_as_it_was(name):
    inputs, y = problem()
    make(name, seeds=1).fit({"a": inputs["a"]}, y).predict_proba({"a": inputs["a"]})
    np.testing.assert_equal(inputs["a"].values, problem()[0]["a"].values)


@every_head
def test_class_weights_lift_the_rare_class(name):
    def rare(seed):
        inputs, y = problem(1000, seed=seed, gap=1.0)
        rows = np.flatnonzero((y == 0) | (np.arange(len(y)) < 100))
        return take(inputs, rows), y[rows]

    def recall(class_weights):
        head = make(name, seeds=1, class_weights=class_weights).fit(*rare(0))
        inputs, y = rare(1)
        return (head.predict_proba(inputs)[y == 1, 1] > 0.5).mean()

    assert recall(True) > recall(False) + 0.15


@pytest.mark.parametrize("name", ["mlp", "lightgbm", "mute"])
def test_training_stops_where_validation_is_best(name):
    inputs, y = problem(seed=1)

    def confidence(labels):
        head = make(name, seeds=1, **SLOWLY.get(name, {})).fit(
            *problem(), Validation(inputs, labels)
        )
        return head.predict_proba(inputs).max(1).mean()

    assert confidence(1 - y) < 0.7 < 0.85 < confidence(y)


@every_head
def test_sequences_count_as_the_mean_of_their_real_positions(name):
    inputs, y = problem(300)
    ragged = [np.tile(row, (1 + index % 3, 1)) for index, row in enumerate(inputs["b"].values)]
    block = Sequences(lambda rows: [ragged[row] for row in rows], np.arange(len(y)))
    head = fitted(name)
    np.testing.assert_allclose(
        head.predict_proba({**inputs, "b": block}), head.predict_proba(inputs), atol=1e-4
    )


@every_head
def test_what_a_head_cannot_use_is_refused(name):
    inputs, y = problem()
    with pytest.raises(HeadError, match="has not been trained"):
        HEADS[name]().predict_proba(inputs)
    with pytest.raises(HeadError, match="no training meme has class 1"):
        HEADS[name]().fit(inputs, 0 * y)
    with pytest.raises(HeadError, match="words is raw text"):
        HEADS[name]().fit({"words": Texts(["hello"] * len(y))}, y)
    with pytest.raises(HeadError, match=r"'b': 5.*'b': 6"):
        fitted(name).predict_proba({"a": inputs["a"], "b": inputs["a"]})


def test_a_damaged_or_newer_model_is_refused(tmp_path):
    fitted("linear").save(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"half a file")
    with pytest.raises(HeadError, match="is damaged"):
        load_head(tmp_path)
    record = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(HeadError, match="Upgrade memefuse"):
        load_head(tmp_path)


@pytest.mark.slow
def test_lightgbm_gives_the_same_in_a_process_of_its_own(monkeypatch):
    inputs, _ = problem(seed=1)
    expected = fitted("lightgbm").predict_proba(inputs)
    monkeypatch.setattr(boosting, "OWN_PROCESS", True)
    monkeypatch.setattr("lightgbm.train", None)
    np.testing.assert_equal(fitted("lightgbm").predict_proba(inputs), expected)


def test_grouped_folds_give_no_credit_for_remembering_duplicates():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 4)
    inputs, y = {"a": Vectors(rng.normal(size=(100, 150))[groups])}, groups % 2

    def held_out_auroc(groups):
        kept, held = grouped_folds(y, groups, 2, 0)[0]
        head = HEADS["linear"](c=1.0).fit(take(inputs, kept), y[kept])
        return auroc(y[held], head.predict_proba(take(inputs, held)))

    assert held_out_auroc(groups) < 0.65
    assert held_out_auroc(np.arange(400)) > 0.9


class Normalised(NetworkHead):
    """A user's own network, which learns running statistics as well as parameters."""

    needs = Needs(captions=True)

    def _prepare(self, inputs):
        self._fit_scaling(inputs)

    def _build(self, classes):
        return torch.nn.Sequential(torch.nn.BatchNorm1d(11), torch.nn.Linear(11, classes))

    def _examples(self, inputs):
        x = self._scaling()(inputs)
        return Examples(lambda rows: {"input": x[rows]}, np.zeros(len(x), int))


def test_a_network_of_ones_own_keeps_the_contract_and_says_what_it_needs():
    head = Normalised(seeds=2, epochs=5, learning_rate=0.05, batch_size=30)
    check_head(head, problem)
    assert head.needs.captions and "needs" not in head.model_dump()


@pytest.mark.parametrize(
    "members",
    [
        {"reads_text": True},
        {"reads_sequences": True, "__annotations__": {"reads_sequences": ClassVar[bool]}},
        {"gets_text": property(lambda self: True)},
        {"second_label": lambda self: "target"},
        {"needs": lambda self: ["regions.features"]},
    ],
)
def test_a_head_that_says_what_it_reads_as_earlier_releases_did_is_refused(members):
    with pytest.raises(HeadError, match=f"Old defines {next(iter(members))}.* `needs`"):
        type("Old", (Normalised,), {"__module__": __name__, **members})


def test_a_head_is_named_for_its_class_unless_a_base_has_a_name():
    class Child(Normalised): ...

    class Wider(HEADS["mlp"]): ...

    assert (Normalised.name, Child.name, Wider.name) == ("Normalised", "Child", "mlp")
