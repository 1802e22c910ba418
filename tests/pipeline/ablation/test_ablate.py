"""`ablate`: its variants, its rows, resuming, and that the test split decides nothing."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from memefuse.classifiers import HEADS
from memefuse.pipeline import read_dataset
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.extraction import Extraction

from helpers import edit_row, extend, flip_byte, make_dataset, read_csv, read_jsonl, write_jsonl

pytestmark = pytest.mark.usefixtures("blank_plots", "filled_cache")

PAIR = ("--features", "image,text")
ALWAYS = ["image alone", "majority class", "text alone"]


def by_name(result):
    return {row["variant"]: row for row in result.json["results"]}


def predictions(name):
    files = json.loads(Path("out/ablation.json").read_text())["predictions"]
    return read_csv(Path("out/predictions", files[name]))


def relabel(path, labels):
    write_jsonl(path, [r | {"label": y} for r, y in zip(read_jsonl(path), labels, strict=True)])


@pytest.mark.plots
@pytest.mark.slow
def test_the_default_recipe_runs_whole_and_reads_each_feature_once(
    ablate, whole_recipe, monkeypatch
):
    read, reads = Extraction.read, []

    def counted(cached, feature, rows):
        reads.extend([str(feature)] * (len(rows) > 1))
        return read(cached, feature, rows)

    monkeypatch.setattr(Extraction, "read", counted)
    assert ablate("--recipe", whole_recipe).code == 0
    rows = read_csv(Path("out/results.csv"))
    assert {row["status"] for row in rows} == {"ok"}
    assert sum(row["seeds"] == "2" for row in rows) >= 20
    reads.remove("image.embedding")  # It also finds the pictures that are alike.
    assert len(reads) == len(set(reads)) > 8


def test_a_variant_predicts_what_train_does(ablate, train, data):
    edit_row(data / "test.jsonl", 0, label=1)
    edit_row(data / "test.jsonl", 1, label=None)
    (data / read_jsonl(data / "test.jsonl")[2]["img"]).unlink()
    result = ablate(*PAIR, "--fusions", "gated")
    metrics, row = (
        train("--fusion", "gated", "--seeds", 2).json,
        by_name(result)["image + text, gated"],
    )
    assert predictions("image + text, gated") == read_csv(Path("run/predictions-test.csv"))
    seeds = metrics["test"]["auroc_seeds"]
    assert (row["mean"], row["ranked_by"]) == (metrics["test"]["auroc"], metrics["val"]["auroc"])
    assert row["sd"] == pytest.approx(np.std(seeds, ddof=1))
    # The meme with no picture is left out for the text too, so that the variants are paired.
    assert [bool(each["proba"]) for each in predictions("text alone")[:3]] == [True, True, False]
    assert (result.json["scored"], len(result.json["failures"])) == (10, 1)


def test_a_grid_goes_on_past_what_cannot_run(ablate, recipe):
    own = extend(recipe, 'stages.bert.model = "./absent"\nstages.xlmr.max_tokens = 999')
    sets = [*PAIR, "--features", "image,bert", "--features", "xlmr,text"]
    rows = by_name(
        ablate("--recipe", own, *sets, "--fusions", "late,gated", "--heads", "mlp,knn,ngram")
    )
    ran = ["image + text, late, mlp", "image + text, gated, mlp", "image + text, late, knn"]
    assert sorted(n for n, row in rows.items() if row["status"] == "ok") == sorted(
        [*ran, "raw-text, ngram", *ALWAYS]
    )
    assert "cannot learn" in rows["image + text, gated, knn"]["status"]
    assert "cannot load the model ./absent" in rows["image + bert, late, mlp"]["status"]
    assert "reads at most 130 tokens" in rows["xlmr + text, late, knn"]["status"]
    assert len(read_csv(Path("out/results.csv"))) == 16


def test_a_crash_fails_one_variant_and_only_what_is_new_is_trained(ablate, monkeypatch):
    def fails(error):
        def fit(*_):
            raise error

        return fit

    grid = (*PAIR, "--heads", "linear,knn,svm")
    with monkeypatch.context() as patch:
        patch.setattr(HEADS["knn"], "_fit", fails(ZeroDivisionError("a fault")))
        patch.setattr(HEADS["svm"], "_fit", fails(KeyboardInterrupt()))
        stopped = ablate(*grid)
    assert (stopped.code, "ZeroDivisionError: a fault" in stopped.err) == (1, True)
    assert ablate(*grid).json["trained"][:2] == ["image + text, knn", "image + text, svm"]
    files = {path: path.read_bytes() for path in Path("out").glob("re*")}
    assert ablate(*grid).json["trained"] == []
    assert len(files) == 4 and all(path.read_bytes() == old for path, old in files.items())
    next(Path("out/variants").iterdir()).write_bytes(b"half a file")
    assert len(ablate(*grid, "--heads", "mlp").json["trained"]) == 2
    assert ablate(*PAIR, "--heads", "knn").json["trained"] == ["image alone", "text alone"]
    assert len(list(Path("out/predictions").iterdir())) == 4


@pytest.mark.parametrize("change", ["label", "text", "setting", "model"])
def test_nothing_stale_is_served(change, ablate, data, recipe):
    grid = ("--features", "bert", "--heads", "knn")
    assert "bert, knn" in ablate(*grid).json["trained"]
    lines = {"setting": "heads.knn.neighbours = 3", "model": 'stages.bert.pooling = "first"'}
    if change not in lines:
        edit_row(data / "train.jsonl", 0, **{change: "1"})
    own = extend(recipe, lines.get(change, ""))
    assert "bert, knn" in ablate(*grid, "--recipe", own).json["trained"]


@pytest.mark.parametrize("flags", [(), ("--metric", "f1_macro"), ("--folds", 3)])
def test_the_test_labels_change_no_model_threshold_or_ranking(flags, ablate, data):
    def run():
        rows = ablate(*PAIR, "--heads", "mlp,svm,lightgbm", *flags).json["results"]
        files = {path.name: path.read_bytes() for path in Path("out/predictions").iterdir()}
        shutil.rmtree("out")
        return [(row["variant"], row["ranked_by"]) for row in rows], files, rows[0]["mean"]

    before = run()
    relabel(data / "test.jsonl", [1, 0] * 6)
    after = run()
    assert after[:2] == before[:2]
    assert (after[2] == before[2]) == ("--folds" in flags)


@pytest.mark.slow
def test_with_shuffled_labels_every_variant_is_at_chance(cli, recipe, tmp_path):
    data = make_dataset(tmp_path / "big", (("train", 160), ("val", 40), ("test", 300)))
    random = np.random.default_rng(0)
    for path in sorted(data.glob("*.jsonl")):
        relabel(path, random.permutation([row["label"] for row in read_jsonl(path)]).tolist())
    grid = [*PAIR, "--heads", "mlp,rgcl,linear,svm,knn,lightgbm", "--baseline", "majority class"]
    rows = by_name(cli("ablate", data, "--recipe", recipe, *grid, "--seeds", 2, "--json"))
    assert {row["verdict"] for row in rows.values()} == {"baseline", "within noise"}
    assert all(abs(row["mean"] - 0.5) < 0.09 for row in rows.values())


def test_folds_are_the_same_for_all_and_keep_copies_together(ablate, data):
    edit_row(data / "val.jsonl", 0, img="img/1.png", text="meme 1 la")
    result = ablate("--features", "text", "--heads", "knn", "--folds", 3)
    assert (result.json["scored"], result.json["leakage"]["exact"]) == (60, 0)
    rows = [row for split in ("train", "val") for row in read_jsonl(data / f"{split}.jsonl")]
    found = predictions("image alone")
    assert [each["id"] for each in found] == [row["id"] for row in rows]
    assert roc_auc_score([r["label"] for r in rows], [float(f["proba"]) for f in found]) > 0.9
    assert all(row["ranked_by"] == row["mean"] for row in result.json["results"])
    assert by_name(result)["majority class"]["mean"] == 0.5


def test_testing_on_another_dataset(ablate, tmp_path):
    other = make_dataset(tmp_path / "other", (("train", 100), ("test", 20)), ("hate", "not-hate"))
    result = ablate("--features", "image", "--test-on", other)
    assert (result.json["scored"], result.json["scored_on"]) == (20, "other")
    assert by_name(result)["image"]["mean"] < 0.1  # There, the tints mean the opposite.
    assert "image alone" not in by_name(result)
    three = make_dataset(tmp_path / "three", labels=("a", "b", "c"))
    assert "Each needs the same" in ablate("--test-on", three).error


def test_another_dataset_takes_the_same_flags_and_may_lack_pictures(ablate, data, tmp_path):
    for path in data.glob("*.jsonl"):
        grades = ["somewhat harmful", "very harmful"]
        rows = [
            {"img": r["img"], "words": r["text"], "label": grades[r["label"]]}
            for r in read_jsonl(path)
        ]
        write_jsonl(path, rows)
    other = write_jsonl(
        tmp_path / "b.jsonl", [{"words": f"no {n}", "label": grades[n % 2]} for n in range(9)]
    )
    flags = ["--text-column", "words", "--hateful", "very harmful", "--test-on", other]
    result = ablate(*flags, *PAIR, "--features", "text")
    statuses = {name: row["status"] for name, row in by_name(result).items()}
    assert statuses == {
        "text": "ok",
        "majority class": "ok",
        "image + text": "the dataset has no image",
    }


def test_a_recipes_settings_hold_and_the_printed_command_trains_the_winner(cli, tmp_path, recipe):
    data = make_dataset(tmp_path / "one", (("train", 140),))
    own = extend(
        recipe,
        """heads.mlp.fusion = "gated"
        [variants]
        a = {features = ["image", "text"], head = "knn", settings.class_weights = false}
        b = {features = ["image", "text"], settings.auxiliary = "id"}
        c = {features = ["text", "bert"], head = "rgcl", settings.seeds = 2}""",
    )
    result = cli("ablate", data, "--recipe", own, "--out", "out", "--json")
    rows = by_name(result)
    assert "takes at most 100" in rows["b"]["status"]
    assert [rows[name]["seeds"] for name in ("c", "image alone", "text alone")] == [2, 1, 1]
    assert result.json["best"]["variant"] == "a"
    assert cli("train", data, *result.json["best"]["flags"], "--out", "run").code == 0
    assert predictions("a") == read_csv(Path("run/predictions-test.csv"))
    assert (
        cli(
            "ablate",
            data,
            "--recipe",
            own,
            "--heads",
            "knn",
            "--folds",
            2,
            "--seeds",
            1,
            "--json",
            "--fusions",
            "concat",
        ).json["scored"]
        == 140
    )


@pytest.mark.plots
def test_leaving_one_out_with_three_classes(cli, recipe, tmp_path):
    data = make_dataset(tmp_path / "three", labels=("a", "b", "c"))
    flags = ["--features", "image,text,bert", "--leave-one-out", "--heads", "svm", "--out", "out"]
    rows = by_name(cli("ablate", data, "--recipe", recipe, "--json", *flags))
    assert rows["all features, svm"]["verdict"] == "baseline"
    assert rows["without image, svm"]["features"] == "text,bert"
    assert rows["without image, svm"]["difference"] < -0.2
    assert list(predictions("image alone")[0])[3:] == ["proba_a", "proba_b", "proba_c"]


def test_duplicates_across_splits_are_counted_and_scored_apart(ablate, data):
    long = "one two three four five six seven eight nine ten"
    edit_row(data / "train.jsonl", 1, text=long)
    Image.open(data / "img/2.png").save(data / "img/again.bmp")
    edit_row(data / "test.jsonl", 0, img="img/1.png", text="meme 1 la", label=1)
    edit_row(data / "test.jsonl", 1, img="img/again.bmp", text=long.upper() + ", more!", label=0)
    edit_row(data / "test.jsonl", 2, img="img/1.png", text="quite another joke")
    result = ablate("--features", "image")
    assert [result.json["leakage"][kind] for kind in ("exact", "near")] == [1, 1]
    row = by_name(result)["image"]
    assert row["mean"] < 0.95 < row["without_duplicates"] <= row["without_duplicates_high"]
    assert row["low"] < row["without_duplicates_low"] <= row["without_duplicates"]


def test_an_unlabelled_test_split_and_a_dataset_of_text(ablate, data):
    relabel(data / "test.jsonl", [None] * 12)
    shutil.rmtree(data / "img")
    result = ablate()
    assert "image: left out of the recipe's features: the dataset has no image" in result.err
    record = result.json
    assert (record["scored_on"], record["baseline"]) == ("the val split", "all features")
    assert "did not run" in record["notes"][0] and "optimistic" in " ".join(record["warnings"])


def test_the_papers_recipes_say_what_was_not_run_and_what_was_swapped(ablate, models):
    assert len(read_recipe("mute2022").variants) == 14
    tiny = {
        "image": "siglip",
        "text": "siglip",
        "resnet50": "resnet",
        "bert": "bert",
        "xlmr": "bert",
    }
    absent = [
        "vgg16",
        "vgg19",
        "bangla-bert",
        "mbert",
        "visualbert",
        "text-sentiment",
        "caption-sat",
    ]
    lines = [f'stages.{stage}.model = "{models / model}"' for stage, model in tiny.items()]
    lines += [f'stages.{stage}.model = "./absent"' for stage in absent]
    lines += [f"heads.{h}.epochs = 1" for h in ("finetune", "bilstm-cnn", "bilstm-attention")]
    lines += ["heads.mute.epochs = 1", "heads.mlp.max_checks = 1"]

    result = ablate("--recipe", extend("mute2022", "\n".join(lines)))
    rows = by_name(result)
    assert (len(rows), result.json["metric"]) == (17, "f1_weighted")
    assert sum(row["status"] == "ok" for row in rows.values()) == 8
    assert "cannot load the model" in rows["VGG16 + XLM-R"]["status"]
    assert "in place of FacebookAI/xlm-roberta-base" in rows["ResNet50 + XLM-R"]["swaps"]
    assert rows["BiLSTM + CNN"]["swaps"] == ""
    assert "| XLM-R (swap) |" in Path("out/results.md").read_text()

    lines += ['heads.visualbert = {encoder = "bert", epochs = 1}']
    rows = by_name(ablate("--recipe", extend("das2020", "\n".join(lines))))
    assert "cache import" in rows["VisualBERT"]["status"]
    assert "encoder: bert in place of visualbert" in rows["VisualBERT"]["swaps"]
    assert rows["Concat BERT"]["status"] == "ok"


@pytest.mark.slow
def test_das_et_als_systems_run_from_bert_with_no_import(ablate, whole_recipe, models):
    swaps = whole_recipe.read_text().partition("\n")[2].replace('"./', f'"{models}/')
    recipe = extend("das2020-bert", swaps)
    flags = ["--recipe", recipe, "--seeds", 1, "--set", "epochs=1"]
    result = ablate(*flags)
    systems = [name.replace(" from BERT", "") for name in read_recipe("das2020-bert").variants]
    assert systems == [*read_recipe("das2020").variants]
    assert {row["status"] for row in by_name(result).values()} == {"ok"}
    assert "VisualBERT starts from BERT" in Path("out/report.html").read_text()

    next(Path("out").rglob("*.safetensors")).unlink()  # As if it had been interrupted.
    assert len(ablate(*flags).json["trained"]) == 1


@pytest.mark.empty_cache
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--features imag", "no stage 'imag'"),
        ("--heads mlp,tree", "no head 'tree'"),
        ("--fusions sum", "no fusion 'sum'"),
        ("--metric recall", "no metric 'recall'"),
        ("--baseline best", "no variant 'best'"),
        ("--seeds 0", "`seeds`"),
        ("--folds 1", "at least 2"),
        ("--leave-one-out --features image", "two or more"),
    ],
)
def test_a_mistake_is_refused_before_any_work(flags, message, ablate):
    refused = ablate(*flags.split())
    assert (message in refused.error, "extracting" in refused.err) == (True, False)


def test_the_folder_is_its_own(ablate, data):
    Path("mine").mkdir()
    Path("mine/results.csv").write_text("my work")
    assert "would be lost" in ablate("--out", "mine").error
    assert ablate("--features", "text", "--out", data / "test").code == 0
    assert len(read_dataset(data).memes) == 72
    (data / "test/ablation.json").write_text('{"format": 99}')
    assert "Upgrade memefuse" in ablate("--out", data / "test").error


def test_a_variant_whose_file_is_damaged_is_trained_again(ablate):
    flags = ["--features", "image", "--heads", "linear"]
    ablate(*flags)
    path = min(Path("out/variants").iterdir())
    flip_byte(path, 8 + int.from_bytes(path.read_bytes()[:8], "little") + 20)
    assert len(ablate(*flags).json["trained"]) == 1
