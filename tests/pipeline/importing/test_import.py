"""`cache import`, and the restricted unpickler behind it."""

import io
import os
import pickle
import re
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memefuse.features.unpickle import unpickle
from memefuse.pipeline.importing import region_files
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.stage import open_stage

from helpers import edit_row, extend, read_jsonl, run_without
from region_files import regions, tsv_line


def save_mmf(stem, seed, **changes):
    """Five rows, of which the first three count."""
    features, boxes = regions(seed, count=5)
    info = {"bbox": boxes, "num_boxes": 3, "image_width": 40, "image_height": 30}
    info |= {"objects": np.array([2, 0, 1, 0, 0]), "cls_prob": np.arange(15).reshape(5, 3) / 16}
    stem.parent.mkdir(parents=True, exist_ok=True)
    np.save(f"{stem}.npy", features)
    np.save(f"{stem}_info.npy", info | changes)


@pytest.fixture
def imported(cli, data, recipe, tmp_path):
    """The rows that `--detector imported` serves, by id."""

    def read(detector="imported"):
        flags = ["--recipe", recipe, "--stages", "regions", "--detector", detector]
        assert cli("cache", "export", data, *flags, "--out", "x.jsonl").code == 0
        return {row["id"]: row for row in read_jsonl(tmp_path / "x.jsonl")}

    return read


def test_mmf_files_are_matched_by_id_or_picture_and_cut_to_their_count(
    cli, data, imported, tmp_path
):
    edit_row(data / "train.jsonl", 2, id=8291)
    for seed, stem in enumerate(["train-0", "deep/2", "08291", "stranger"]):
        save_mmf(tmp_path / "mmf" / stem, seed)
    result = run_without(["torch"], "cache", "import", data, tmp_path / "mmf", "--json").json
    assert (result["imported"], result["unmatched"], len(result["missing"])) == (3, 1, 69)
    rows = imported()
    assert list(rows) == ["train-0", "train-1", "8291"]
    for seed, row in enumerate(rows.values()):
        features, boxes = regions(seed, count=5)
        assert row["regions.features"] == features[:3].tolist()
        assert row["regions.boxes"] == boxes[:3].tolist()
        assert row["regions.classes"] == [2, 0, 1]
        assert row["regions.scores"] == [2 / 16, 3 / 16, 7 / 16]


def test_a_name_that_is_one_memes_id_and_anothers_picture_is_not_guessed(
    cli, data, imported, tmp_path
):
    edit_row(data / "train.jsonl", 0, id=2)
    save_mmf(tmp_path / "mmf/2", 0)
    assert "could be 2 pictures" in cli("cache", "import", data, "mmf").error
    for match, meme in {"id": "2", "image": "train-1"}.items():
        cli("cache", "import", data, "mmf", "--match", match, "--name", match)
        assert list(imported(f"imported:{match}")) == [meme]


def test_mmf_classes_that_are_a_row_short_come_from_the_probabilities(
    cli, data, imported, tmp_path
):
    save_mmf(tmp_path / "mmf/1", 0, objects=[0, 1, 0, 0], cls_prob=np.eye(3)[[2, 0, 1, 0, 0]])
    save_mmf(tmp_path / "mmf/2", 0, objects=[0, 1, 0, 0], cls_prob=None)
    save_mmf(tmp_path / "mmf/3", 0, bbox=np.ones((4, 5)))
    assert "boxes (3, 5)" in cli("cache", "import", data, "mmf").err
    rows = [(row["regions.classes"], row["regions.scores"]) for row in imported().values()]
    assert rows == [([2, 0, 1], [1, 1, 1]), ([-1] * 3, [-1] * 3)]


def test_a_stage_of_any_name_serves_an_import_and_signs_it(cli, data, recipe, cache, tmp_path):
    (tmp_path / "r.tsv").write_text(tsv_line(1, 1))
    own = extend(recipe, 'stages.vg.extractor = "imported"')
    for root in (cache, tmp_path / "other"):
        cli("cache", "import", data, "r.tsv", "--cache", root)
    done = cli("features", data, "--recipe", own, "--features", "vg", "--json")
    assert done.json["stages"]["vg"]["cached"] == 1
    stage = read_recipe(own).stages["vg"]
    here, there = (open_stage("vg", stage, root, "exact") for root in (cache, tmp_path / "other"))
    assert here.signature != there.signature


def test_damaged_mmf_files_are_reported_and_no_pickle_is_run(cli, data, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = tmp_path / "mmf"
    changes = [
        {},
        {"extra": Trap()},
        {"num_boxes": 9},
        {"bbox": np.full((5, 4), np.nan)},
        {},
        {},
        {},
    ]
    for number, change in enumerate(changes, 1):
        save_mmf(folder / str(number), number, **change)
    (folder / "5_info.npy").unlink()
    (folder / "6.npy").write_bytes((folder / "6.npy").read_bytes()[:-8])
    np.save(folder / "7.npy", np.array([Trap()]))
    result = cli("cache", "import", data, folder, "--json").json
    expected = ["mkdir", "lack 9 rows", "not finite", "5_info.npy", "does not fill", "mkdir"]
    for number, (problem, words) in enumerate(zip(result["problems"], expected, strict=True), 2):
        assert problem["place"] == str(folder / f"{number}.npy")
        assert words in problem["reason"]
    assert result["imported"] == 1
    assert not (tmp_path / "ran").exists()


def test_a_tsv_with_damaged_and_repeated_rows_gives_the_rest(cli, data, imported, tmp_path):
    wide = {"count": 36, "width": 2048}  # Past the csv module's limit on a field.
    lines = [
        tsv_line(1, 1, count=1, width=5),
        tsv_line(2, 2, count=0),
        tsv_line(3, 3, **wide),
        tsv_line(3, 3, **wide),
        tsv_line(3, 30, **wide),
        tsv_line(4, 4, **wide)[:-1001] + "\n",
        "rubbish\n",
        tsv_line(5, 5, **wide),
    ]
    (tmp_path / "r.tsv").write_text("".join(lines))
    done = cli("cache", "import", data, "r.tsv", "--json")
    assert (done.json["imported"], done.json["repeated"]) == (3, 1)
    assert sorted(p["place"] for p in done.json["problems"]) == [
        f"r.tsv, line {number}" for number in (1, 5, 6, 7)
    ]
    assert "line 1 is left out: its features are 5 wide, and this import's are 2048" in done.err
    rows = imported()
    assert [row["regions.count"] for row in rows.values()] == [0, 36, 36]
    assert rows["train-2"]["regions.features"] == regions(3, **wide)[0].tolist()
    assert set(rows["train-2"]["regions.classes"]) == {-1}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"[^\t\n]+", r' "\g<0>"', re.sub(r"(?m)^\d", r"\g<0>.0", text)),
        lambda text: "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n\n" + text.strip(),
        lambda text: "".join(
            "{}\t{}\t{}\t{}\tb'{}'\tb'{}'\n".format(*line.split("\t")) for line in text.splitlines()
        ),
    ],
)
def test_a_tsv_as_people_save_it_reads_like_a_clean_one(save, cli, data, tmp_path):
    text = tsv_line(1, 1) + tsv_line(2, 2)
    (tmp_path / "clean.tsv").write_text(text)
    (tmp_path / "saved.tsv").write_bytes(save(text).encode())
    cli("cache", "import", data, "clean.tsv")
    again = cli("cache", "import", data, "saved.tsv", "--json").json
    assert (again["cached"], again["unmatched"], again["problems"]) == (2, 0, [])


def test_a_line_past_the_limit_is_skipped_whole(cli, data, tmp_path, monkeypatch):
    monkeypatch.setattr(region_files, "MAX_BYTES", 500)
    (tmp_path / "r.tsv").write_text(tsv_line(1, 1, count=50) + tsv_line(2, 2))
    result = cli("cache", "import", data, "r.tsv", "--json").json
    assert (result["imported"], [p["place"] for p in result["problems"]]) == (1, ["r.tsv, line 1"])


def test_imports_are_kept_apart_and_never_served_stale(cli, data, features, imported, tmp_path):
    def captions_computed():
        stages = features("--features", "caption-butd", "--detector", "imported").json["stages"]
        assert stages["caption-butd"]["failed"] == 71
        return stages["caption-butd"]["computed"]

    assert "holds no import" in features("--features", "regions", "--detector", "imported").error
    for name, seed in {"a.tsv": 1, "b.tsv": 2}.items():
        (tmp_path / name).write_text(tsv_line(1, seed))
    assert "--detector imported" in cli("cache", "import", data, "a.tsv").out
    assert captions_computed() == 1
    assert "an earlier import stored other values" in cli("cache", "import", data, "b.tsv").error
    cli("cache", "import", data, "b.tsv", "--name", "b")
    assert imported("imported:b")["train-0"]["regions.boxes"] == regions(2)[1].tolist()
    assert captions_computed() == 0
    cli("cache", "prune", "--stages", "regions", "--yes")
    cli("cache", "import", data, "b.tsv")
    assert captions_computed() == 1


def test_an_import_of_nothing_is_an_error(cli, data, tmp_path):
    (tmp_path / "r.tsv").write_text(tsv_line("nobody", 1))
    assert "no id matches train-0" in cli("cache", "import", data, "r.tsv").error
    assert "no file or folder" in cli("cache", "import", data, "absent").error
    assert "holds no .npy or .tsv" in cli("cache", "import", data, data / "img").error
    assert "FILES" in cli("cache", "import", data).error


@pytest.mark.parametrize("protocol", range(2, 6))
def test_plain_data_and_arrays_unpickle_as_they_were(protocol):
    arrays = [np.arange(6, dtype=">i2").reshape(2, 3).T, np.empty((0, 4)), np.array(["dog", "আজ"])]
    content = OrderedDict(arrays=arrays, number=np.float32(1.5), boxed=np.array({"a": None}))
    np.testing.assert_equal(unpickle(io.BytesIO(pickle.dumps(content, protocol))), content)


def test_a_damaged_memo_index_is_refused_before_its_table_is_filled():
    whole = pickle.dumps([], 3)
    damaged = whole.replace(pickle.BINPUT + b"\0", pickle.LONG_BINPUT + b"\0\0\0\1")
    assert unpickle(io.BytesIO(whole)) == []
    with pytest.raises(ValueError, match="it is damaged"):
        unpickle(io.BytesIO(damaged))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["1.npy", "1_info.npy", "r.tsv"]), st.integers(0), st.binary(max_size=3))
def test_any_damage_gives_sound_regions_or_a_reason(tmp_path, name, position, junk):
    save_mmf(tmp_path / "1", 1)
    (tmp_path / "r.tsv").write_text(tsv_line(1, 1))
    content = (tmp_path / name).read_bytes()
    position %= len(content)
    (tmp_path / name).write_bytes(content[:position] + junk + content[position + 2 :])
    for entry in region_files.read_entries([tmp_path / name]):
        try:
            read = entry.read()
        except ValueError as error:
            assert str(error)
        else:
            assert np.isfinite(read.features).all() and len(read.features) == len(read.boxes)
