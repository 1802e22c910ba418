"""`cache import` of a vector for each meme, and the runs that read it."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from memefuse.cache.imports import current_parts
from memefuse.pipeline import (
    InputError,
    Options,
    ablate,
    export,
    extract,
    import_features,
    load_features,
    load_model,
    read_dataset,
    train,
)
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.plan import recipe_for

from helpers import (
    edit_row,
    extend,
    flip_byte,
    make_dataset,
    read_jsonl,
    save_picture,
    scores,
    write_jsonl,
)


def texts(folder, sizes=(("train", 24), ("val", 8), ("test", 8)), word="meme", ids="{split}-{n}"):
    """A dataset with no pictures, so that nothing needs a model."""
    for split, size in sizes:
        rows = [
            {"id": ids.format(split=split, n=n), "text": f"{word} {split} {n}", "label": n % 2}
            for n in range(size)
        ]
        write_jsonl(Path(folder) / f"{split}.jsonl", rows)
    return read_dataset(folder)


def vectors(dataset, seed=0, width=3):
    """The first column gives the label away."""
    values = np.random.default_rng(seed).normal(size=(len(dataset.memes), width))
    values[:, 0] += [8 * (meme.label or 0) for meme in dataset.memes]
    return values.astype(np.float32)


def ids_of(dataset):
    return np.array([meme.id for meme in dataset.memes])


def put(dataset, values, name="mine", **keywords):
    np.save("values.npy", values)
    return import_features(dataset, "values.npy", name=name, **keywords)


def stored(dataset, name="mine", options=None):
    options = options or Options()
    cached = fill_cache(dataset, recipe_for(options), [name], options)
    rows = [row for row in range(len(dataset.memes)) if row not in cached.failures]
    return cached.read(cached.features[0], rows)


def said(run, dataset, **options):
    model = load_model(run, options=Options(**options))
    return [each.error or each.proba for each in model.predict_many(dataset)]


@pytest.fixture
def memes():
    return texts("texts")


@pytest.fixture
def run(memes):
    put(memes, vectors(memes))
    return train(memes, "linear", ["mine"], settings={"c": 1.0}, out="run").folder


def test_the_commands_take_an_imports_name(cli, memes):
    np.savez("mine.npz", id=ids_of(memes)[::-1], embedding=vectors(memes)[::-1])
    done = cli("cache", "import", "texts", "mine.npz", "--name", "mine", "--json").json
    assert (done["imported"], done["width"], done["missing"]) == (40, 3, [])
    flags = ["--features", "mine", "--head", "linear", "--out", "run", "--json"]
    assert cli("train", "texts", *flags).json["test"]["auroc"] == 1
    assert scores(cli("predict", "run", "texts/test.jsonl").out)["test-1"] > 0.5
    np.save("mine.npy", vectors(memes))
    again = cli("cache", "import", "texts", "mine.npy", "--name", "mine")
    assert again.out.splitlines()[1].split()[:2] == ["0", "40"]
    assert "one file at a time" in cli("cache", "import", "texts", "mine.npz", "mine.npy").error


def test_missing_and_unknown_ids_are_named_and_nothing_is_filled_in(memes, caplog):
    np.savez("mine.npz", id=["stranger", *ids_of(memes)[1:]], embedding=vectors(memes))
    done = import_features(memes, "mine.npz", name="mine")
    assert (done.imported, done.missing, done.unknown) == (39, ["train-0"], ["stranger"])
    assert "1 (train-0)" in caplog.text
    assert "1 (stranger)" in caplog.text
    [(meme, reason)] = extract(memes, ["mine"])["mine"].failures
    assert (meme.id, reason[:29]) == ("train-0", "no row was imported as 'mine'")
    assert np.array_equal(stored(memes), vectors(memes)[1:])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def spoil(values, row, value):
    values = values.astype(object if np.ndim(value) or value is None else float)
    if not values.dtype.hasobject:
        values[row, 1] = value
        return values
    rows = np.empty(len(values), object)
    rows[:] = values.tolist()
    rows[row] = value
    return rows


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda i, v: {"id": i, "embedding": spoil(v, 3, np.nan)}, r"NaN.*1 \(train-3\)"),
        (lambda i, v: {"id": i, "embedding": spoil(v, 4, -np.inf)}, r"infinite.*\(train-4\)"),
        (lambda i, v: {"id": i, "embedding": spoil(v, 5, 1e300)}, r"float32.*\(train-5\)"),
        (lambda i, v: {"id": i, "embedding": spoil(v, 6, [1, 2])}, r"\(2,\) for the id train-6"),
        (lambda i, v: {"id": i, "embedding": spoil(v, 7, None)}, "no value for the id train-7"),
        (lambda i, v: {"id": [i[1], *i[1:]], "embedding": v}, r"repeated: 1 \(train-1\)"),
        (lambda i, v: {"id": i, "embedding": v.T}, r"\(3, 40\), for 40 ids"),
        (lambda i, v: {"id": i, "embedding": v[:, 0]}, r"shape \(40,\)"),
        (lambda i, v: {"id": i, "embedding": v[:, None]}, r"shape \(40, 1, 3\)"),
        (lambda i, v: {"id": i, "embedding": v[:, :0]}, r"shape \(40, 0\)"),
        (lambda i, v: {"id": i, "embedding": v.astype(str)}, "holds text"),
        (lambda i, v: {"id": i, "embedding": [Trap()] * 40}, "pickle is refused"),
        (lambda i, v: {"id": [Trap()] * 40, "embedding": v}, "pickle is refused"),
        (lambda i, v: {"id": [None, *i[1:]], "embedding": v}, "row 1 has no `id`"),
        (lambda i, v: {"id": range(40), "embedding": v}, "no id matches. It has 0, 1"),
        (lambda i, v: {"embedding": v}, "has no `id`, only embedding"),
        (lambda i, v: {"id": i, "a": v, "b": v}, "it has a, b. Name one or more with --columns"),
    ],
)
def test_a_faulty_file_is_refused_whole(memes, cache, change, message):
    np.savez("mine.npz", **change(ids_of(memes), vectors(memes)))
    with pytest.raises(InputError, match=message):
        import_features(memes, "mine.npz", name="mine")
    assert not [*cache.rglob("*.h5"), *Path().glob("sprung")]


def test_an_npy_needs_a_row_for_every_meme(memes):
    with pytest.raises(InputError, match=r"\(24, 3\).* 40 memes \(train 24, val 8, test 8\)"):
        put(memes, vectors(memes)[:24])


def test_parquet_never_gives_a_label_as_a_feature_unasked(memes, caplog):
    values = vectors(memes)
    table = {"id": ids_of(memes), "a": values[:, 0], "label": [0, 1] * 20, "b.c": values[:, 1]}
    pq.write_table(pa.table({**table, "__index_level_0__": range(40)}), "mine.parquet")
    assert import_features(memes, "mine.parquet", name="mine").columns == ["a", "b.c"]
    assert "not read as features: label." in caplog.text
    import_features(memes, "mine.parquet", name="mine", columns=["b.c", "a"])
    assert np.array_equal(stored(memes), values[:, [1, 0]])


@pytest.mark.parametrize("cell", [None, [1.0, None]])
def test_a_null_in_parquet_is_named(memes, cell):
    rows = pa.array([[1.0, 2.0]] * 39 + [cell])
    pq.write_table(pa.table({"id": ids_of(memes), "vector": rows}), "mine.parquet")
    with pytest.raises(InputError, match="test-7"):
        import_features(memes, "mine.parquet")


@pytest.mark.parametrize("name", ["image", "raw-text", "a.b", "../up", ""])
def test_a_name_that_cannot_be_a_new_stage_is_refused(memes, name):
    with pytest.raises(InputError, match="--name"):
        put(memes, vectors(memes), name)


def test_a_recipe_can_name_an_import_or_hide_it(memes, caplog):
    put(memes, vectors(memes))
    lines = 'features = ["mine"]\nstages.mine.extractor = "imported-vectors"'
    options = Options(recipe=extend("default", lines))
    assert np.array_equal(load_features(memes, options=options).matrix, vectors(memes))
    assert "not the import" not in caplog.text
    put(memes, vectors(memes, 1), "other")
    extend("default", 'stages.mine = {extractor = "imported-vectors", model = "other"}')
    assert np.array_equal(stored(memes, options=options), vectors(memes, 1))
    assert "mine: this is the recipe's stage, and not the import" in caplog.text


def test_ids_that_splits_share_need_the_split():
    memes = texts("texts", ids="{n}")
    np.savez("mine.npz", id=ids_of(memes), embedding=vectors(memes))
    with pytest.raises(InputError, match=r"several memes.*: 8 \(0, .*0 is in train and val and"):
        import_features(memes, "mine.npz")
    put(memes, vectors(memes))
    for _ in range(2):  # An export may replace its own file.
        export(memes, "out.npz", ["mine"])
    import_features(memes, "out.npz", name="back")
    assert np.array_equal(stored(memes, "back"), vectors(memes))
    import_features(alone := read_dataset("texts/test.jsonl"), "out.npz", name="part")
    assert np.array_equal(stored(alone, "part"), vectors(memes)[-8:])


def test_an_export_of_several_stages_comes_back(recipe):
    memes, options = read_dataset(make_dataset(Path("few"), [("train", 3)])), Options(recipe=recipe)
    export(memes, "out.npz", ["image", "text", "bert.tokens"], options=options)
    done = import_features(memes, "out.npz", name="mine")
    assert done.columns == ["image.embedding", "text.embedding"]
    with np.load("out.npz") as file:
        assert np.array_equal(stored(memes), np.hstack([file[name] for name in done.columns]))


def test_copies_of_a_meme_keep_their_own_rows():
    for seed in range(2):
        save_picture(Path(f"copies/{seed}.png"), seed)
    parts = [(0, "a"), (0, "a"), (0, "b"), (1, "a"), (1, None), ("absent", "a")]
    rows = [{"id": n, "img": f"{p}.png", "text": t, "label": 0} for n, (p, t) in enumerate(parts)]
    memes = read_dataset(write_jsonl(Path("copies/train.jsonl"), rows))
    put(memes, vectors(memes))
    assert np.array_equal(stored(memes), vectors(memes))
    save_picture(Path("copies/1.png"), 9)
    assert [meme.id for meme, _ in extract(memes, ["mine"])["mine"].failures] == ["3", "4"]


def test_rows_outlast_a_part_that_an_ablation_drops():
    make_dataset(Path("mixed"), [("train", 12), ("val", 4), ("test", 4)])
    rows = read_jsonl(path := Path("mixed/test.jsonl"))
    write_jsonl(path, [{**row, "img": None} for row in rows])
    put(memes := read_dataset("mixed"), vectors(memes))
    Path("bare.toml").write_text('stages.mine.extractor = "imported-vectors"')
    done = ablate(memes, [["mine"]], heads=["linear"], options=Options(recipe="bare.toml"))
    assert (done.record["failures"], done.record["scored"]) == ([], 4)


def test_two_datasets_with_like_ids_share_a_name(memes):
    others = texts("others", word="other")
    put(memes, vectors(memes))
    with pytest.raises(InputError, match="are 5 wide, and those of other memes in mine are 3"):
        put(others, vectors(others, width=5))
    assert not put(others, vectors(others, 1)).replaced
    assert np.array_equal(stored(memes), vectors(memes))
    assert np.array_equal(stored(others), vectors(others, 1))


def test_a_run_keeps_its_values_and_gains_only_rows_that_were_added_to_them(memes, run):
    before, new = said(run, memes), texts("new", [("test", 2)], "new")
    assert "cache import DATA FILE --name mine" in said(run, new)[0]
    put(new, vectors(new))
    scored = said(run, new)
    assert scored[0] < 0.5 < scored[1]

    assert put(memes, -vectors(memes)).replaced
    assert np.array_equal(stored(memes), -vectors(memes))
    later = texts("later", [("test", 2)], "later")
    for each in (new, later):
        put(each, -vectors(each))
    assert (said(run, memes), said(run, new)) == (before, scored)
    assert "That name now stands for others" in said(run, later)[0]

    put(memes, vectors(memes))
    put(later, vectors(later))
    assert said(run, later) == said(run, new) == scored


def test_a_run_works_in_a_copied_cache_and_refuses_other_values(memes, run, cache, cli):
    before = said(run, memes)
    assert said(run, memes, cache=shutil.copytree(cache, "copy")) == before
    assert cli("cache", "prune", "--stages", "mine", "--yes").code == 0
    assert "no stage 'mine'" in cli("features", "texts", "--features", "mine").error
    put(memes, vectors(memes, 1))
    assert "for this run are not in the cache" in cli("predict", run, "texts").error
    put(memes, vectors(memes))
    assert said(run, memes) == before


def test_a_damaged_import_is_mended_by_the_same_values_alone(memes, run, cache):
    before = said(run, memes)
    flip_byte(next(cache.glob("mine-*/*.h5")), 1000)
    put(memes, vectors(memes, 1))
    with pytest.raises(InputError, match="not in the cache"):
        said(run, memes)
    put(memes, vectors(memes))
    assert said(run, memes) == before


def test_an_ablation_trains_again_on_other_values(memes):
    Path("bare.toml").write_text('stages.kept.extractor = "imported-vectors"\nheads.linear.c = 1.0')
    put(memes, vectors(memes), "kept")

    def trained(seed):
        put(memes, vectors(memes, seed))
        options = Options(recipe="bare.toml")
        done = ablate(memes, [["kept"], ["mine"]], heads=["linear"], options=options, shard=(0, 1))
        return done.record["trained"]

    assert [trained(1), trained(2)] == [["kept, linear", "mine, linear"], ["mine, linear"]]


def test_a_worker_reads_the_same_rows(memes, cache):
    put(memes, vectors(memes))
    cached = fill_cache(memes, recipe_for(Options()), ["mine"], Options())
    put(memes, vectors(memes, 1))
    sent = pickle.loads(pickle.dumps(cached))
    assert sent.stages["mine"].extractor.parts != current_parts(cache, "mine")
    assert np.array_equal(sent.read(sent.features[0], range(40)), vectors(memes))


def test_packed_memes_whose_text_ocr_reads_keep_their_rows_in_predict(recipe, cli):
    folder = make_dataset(Path("pictures"), [("train", 12), ("val", 4), ("test", 4)])
    edit_row(folder / "test.jsonl", 0, text=None)
    memes = read_dataset(packed := shutil.make_archive("packed", "zip", folder))
    put(memes, vectors(memes))
    options = Options(recipe=recipe)
    done = train(memes, "linear", ["text", "mine"], settings={"c": 1.0}, options=options)
    assert done.metrics["test"]["used"] == 4
    lines = cli("predict", done.folder, packed, "--split", "test", "--explain").out.splitlines()
    first = json.loads(lines[0])
    assert (first["text_source"], first["error"]) == ("ocr", None)
