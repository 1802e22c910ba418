"""What a saved head keeps of its training memes, and the Fourier features that replace them."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from memefuse.classifiers import HEADS, HeadError, Texts, Vectors, kernel_heads, load_head
from memefuse.classifiers.kernel_heads import gaussian
from memefuse.classifiers.kinds import new_head
from memefuse.classifiers.neighbours import l2_normalise
from memefuse.classifiers.words import read_vocabulary

from helpers import ROOT

WIDTH = 200
SECRET = "call Zyxquv on 5550193847"
STORED = ROOT / "tests/stored"


def memes(count, width=WIDTH):
    y = np.arange(count) % 2
    x = np.random.default_rng(0).normal(size=(count, width)).astype(np.float32)
    x[:, 0] += 2 * y
    return x, y


def texts(count):
    return [f"{('a sunny', 'one gloomy')[n % 2]} day {'la ' * (n // 2)}" for n in range(count)]


def best_cosine(head, x):
    """How near any saved vector comes to a training meme's standardised features."""
    rows = l2_normalise((x - x.mean(0)) / x.std(0))
    arrays = head.state()[1]
    found = [
        np.moveaxis(a, i, -1) for a in arrays.values() for i, n in enumerate(a.shape) if n == WIDTH
    ]
    found += [
        a[1 : 1 + WIDTH].T
        for name, a in arrays.items()
        if name.endswith("weight") and len(a) > WIDTH
    ]
    return abs(l2_normalise(np.vstack([a.reshape(-1, WIDTH) for a in found])) @ rows.T).max()


@pytest.mark.parametrize("count", [20, 90])
@pytest.mark.parametrize(
    ("name", "settings", "keeps"),
    [
        ("auto", {}, False),
        ("few", {}, False),
        ("ridge", {}, False),
        ("ridge", {"components": 32}, False),
        ("linear", {}, False),
        ("mlp", {}, False),
        ("knn", {}, True),
        ("svm", {}, True),
    ],
)
def test_a_head_says_truly_whether_its_arrays_hold_a_meme(name, settings, keeps, count):
    x, y = memes(count)
    head = HEADS[name](seeds=1, **settings).fit({"a": Vectors(x)}, y)
    assert bool(head.memorised) == keeps
    assert best_cosine(head, x) > 0.95 if keeps else best_cosine(head, x) < 0.7


@pytest.mark.parametrize(
    ("hateful", "is_shown"), [([0], True), ([0, 0, 1, 1], True), ([0, 1, 2], False)]
)
def test_a_class_of_one_or_two_memes_shows_in_the_weights(hateful, is_shown, tmp_path):
    rows = np.r_[hateful, np.arange(10, 40)]
    x, y, kept = memes(40)[0][rows], (rows < 10).astype(int), np.arange(len(rows))
    HEADS["few"]().fit_rows({"a": Vectors(x)}, y, rows, kept, kept).save(tmp_path)
    head = load_head(tmp_path)
    assert (best_cosine(head, x) > 0.65) == bool(head.memorised) == is_shown


def test_a_viral_or_outlying_meme_does_not_become_a_principal_axis():
    x, y = memes(100)
    x[1] *= 3
    groups = np.r_[np.arange(100), np.zeros(10, int)]
    head = HEADS["ridge"](components=32).fit({"a": Vectors(x[groups])}, y[groups], groups=groups)
    rows = l2_normalise(head._scaling()({"a": Vectors(x)}))
    assert np.linalg.norm(rows @ head.state()[1]["axes"].T, axis=1).max() < 0.8


@pytest.mark.parametrize(("settings", "keeps"), [({}, False), ({"neighbours": 3}, True)])
def test_rgcl_is_a_memory_only_if_it_retrieves(settings, keeps):
    x, y = memes(40, 4)
    head = HEADS["rgcl"](seeds=1, max_checks=1, **settings).fit({"a": Vectors(x)}, y)
    assert bool(head.memorised) == keeps


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (LogisticRegression(), None),
        (make_pipeline(StandardScaler(), LogisticRegression()), None),
        (make_pipeline(StandardScaler(), SVC()), "SVC"),
        (KNeighborsClassifier(), "KNeighborsClassifier"),
        (RandomForestClassifier(3), "RandomForestClassifier"),
    ],
)
def test_only_a_parametric_estimator_is_known_to_keep_no_meme(estimator, kind, tmp_path):
    x, y = memes(20, 4)
    new_head(estimator, {"seeds": 1}).fit({"a": Vectors(x)}, y).save(tmp_path)
    said = load_head(tmp_path).memorised
    assert kind in said if kind else said is None


def test_a_users_head_is_presumed_to_be_a_memory():
    class Own(HEADS["linear"]):
        pass

    x, y = memes(20, 4)
    assert "its own code" in Own().fit({"a": Vectors(x)}, y).memorised


@pytest.mark.parametrize(
    ("run", "what"),
    [
        ("runs-2/runs/auto", "features and labels"),
        ("heads-2/few-0.1.0", "features and labels"),
        ("heads-1/runs/ngram", "rare n-grams"),
        ("heads-1/runs/bilstm-cnn", "rare words"),
    ],
)
def test_a_head_from_an_earlier_release_says_what_it_kept(run, what):
    assert what in load_head(STORED / run).memorised


@pytest.mark.parametrize("name", ["few-0.1.0", "few", "auto", "bilstm-cnn"])
def test_a_stored_head_gives_its_stored_scores(name):
    """This also holds the random frequencies, which are not saved, to what they were."""
    head, rows = load_head(STORED / "heads-2" / name), np.load(STORED / "heads-2/rows.npz")
    inputs = {"raw-text": Texts(rows["raw-text"].tolist())} if head.needs.any_text else {}
    if head.needs.features:
        inputs |= {n: Vectors(rows[n]) for n in ["a", "b", *["rank.score"] * ("few" in name)]}
    np.testing.assert_allclose(head.predict_proba(inputs)[:, 1], rows[name], atol=1e-5)


@pytest.mark.parametrize("name", ["ngram", "auto", "bilstm-cnn"])
@pytest.mark.parametrize(
    ("planted", "groups", "is_kept"),
    [
        ([f"{SECRET} {n}" for n in range(4)], range(4), False),
        ([f"{SECRET} {n}" for n in range(30)], [0] * 30, False),  # Reposts, read differently.
        ([SECRET, SECRET.upper()] * 15, range(30), False),  # Too common a text to be one group.
        ([f"{SECRET} {n}" for n in range(12)], range(12), True),
    ],
)
def test_a_name_or_a_number_is_kept_only_if_many_groups_have_it(name, planted, groups, is_kept):
    inputs = {"raw-text": Texts([*texts(40), *planted])}
    y, groups = np.arange(40 + len(planted)) % 2, np.r_[np.arange(100, 140), groups]
    if name == "auto":
        inputs["a"] = Vectors(memes(len(y), 2)[0])
    head = HEADS[name](seeds=1, **({"epochs": 1} if "lstm" in name else {}))
    arrays = head.fit(inputs, y, groups=groups).state()[1]
    saved = b"".join(a.tobytes() for a in arrays.values() if a.dtype == np.uint8)
    assert b"sunn" in saved and head.memorised is None
    assert [part in saved for part in (b"zy", b"quv", b"555", b"847")] == [is_kept] * 4


def test_five_groups_are_enough_and_the_most_widespread_ngrams_come_first():
    inputs = {"raw-text": Texts([f"{'ab'[n % 2]}z{n}" for n in range(10)])}
    for most, kept in [(9, [" ", "z", "a", "b"]), (2, [" ", "z"])]:
        head = HEADS["ngram"](longest=1, most_ngrams=most).fit(inputs, np.arange(10) % 2)
        assert read_vocabulary(head.state()[1]) == kept


@pytest.mark.parametrize("words", [[" "] * 8, [*"abcdefgh"], ["same text"] * 8])
@pytest.mark.parametrize("name", ["ngram", "bilstm-cnn"])
def test_texts_with_nothing_in_common_are_refused(name, words):
    with pytest.raises(HeadError, match="is in 5 groups of memes"):
        HEADS[name]().fit({"raw-text": Texts(words)}, np.arange(8) % 2)


@pytest.mark.parametrize(("gamma", "error"), [(0.1, 0.001), (0.5, 0.005), (3, 0.015)])
def test_the_features_estimate_the_kernel(gamma, error):
    x = memes(100, 30)[0]
    features = kernel_heads.fourier_features(x, gamma, kernel_heads.FREQUENCIES)
    assert np.sqrt(np.mean((features @ features.T - gaussian(x, x, gamma)) ** 2)) < error


@pytest.mark.parametrize("count", [20, 300])
def test_few_memes_and_many_get_the_same_ridge_regression(count, monkeypatch):
    monkeypatch.setattr(kernel_heads, "ROWS_AT_ONCE", 64)
    (x, y), noise = memes(count, 5), np.linspace(0.5, 2, count)
    weight = kernel_heads.fit_fourier(x, np.eye(2)[y], noise, 0.5, 16, extra=x[:, :1] ** 2)
    features = np.c_[x[:, :1] ** 2, kernel_heads.fourier_features(x, 0.5, 16)]
    dual = np.linalg.solve(features @ features.T + np.diag(noise), np.eye(2)[y])
    np.testing.assert_allclose(weight, features.T @ dual, atol=1e-4)


def test_ridge_takes_more_memes_than_a_kernel_matrix_could():
    x, y = memes(20_000, 3)
    head = HEADS["ridge"](frequencies=64, penalty=1e-3).fit({"a": Vectors(x)}, y)
    assert (head.predict_proba({"a": Vectors(x)}).argmax(1) == y).mean() > 0.83
    assert sum(array.size for array in head.state()[1].values()) < 300


def test_a_penalty_that_rounding_outweighs_is_refused():
    # Which data rounds so far depends on the BLAS, so this gives the broken matrix itself.
    with pytest.raises(HeadError, match="penalty is too small"):
        kernel_heads._solve_ridge(np.array([[1e8, 1e8 + 8], [1e8 + 8, 1e8]]), np.ones((2, 1)))
