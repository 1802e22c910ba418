"""The same memes give the same keys, runs, reports and scores in every container."""

from pathlib import Path

import pytest

from memefuse.pipeline import Options, extract, read_dataset, train

from helpers import read_csv, read_jsonl
from packing import files_of, pack_parquet, pack_saved, pack_tar, pack_zip

SPLITS = ("train", "val", "test")


def rows_of(data, split):
    return [
        {**row, "img": {"bytes": (data / row["img"]).read_bytes(), "path": None}}
        for row in read_jsonl(data / f"{split}.jsonl")
    ]


def pack(kind, data):
    if kind == "zip":
        return pack_zip("packed.zip", files_of(data))
    for split in SPLITS:
        rows = rows_of(data, split)
        if kind == "parquet":
            pack_parquet(f"packed/data/{split}-00000-of-00001.parquet", rows, row_group_size=20)
        elif kind == "arrow":
            pack_saved(Path("packed", split), rows)
        else:
            parts = {
                "png": lambda r: r["img"]["bytes"],
                "txt": lambda r: r["text"],
                "cls": lambda r: r["label"],
            }
            files = {f"{row['id']}.{end}": get(row) for row in rows for end, get in parts.items()}
            pack_tar(f"packed/{split}-000000.tar", files)
    return Path("packed")


@pytest.mark.parametrize("kind", ["zip", "tar", "parquet", "arrow"])
def test_a_container_shares_its_rows_with_loose_files(kind, cli, data, recipe):
    packed, common = pack(kind, data), ["--recipe", recipe, "--json"]
    for each, computed in ((packed, 72), (data, 0)):
        assert cli("features", each, *common).json["stages"]["image"]["computed"] == computed
    for name, each in (("a", data), ("b", packed)):
        assert cli("train", each, *common, "--head", "linear", "--out", name).code == 0
        assert (
            cli("predict", "a", each, "--out", f"{name}.csv", "--report", f"{name}.html").code == 0
        )
    assert read_csv(Path("b/predictions-test.csv")) == read_csv(Path("a/predictions-test.csv"))
    assert read_csv(Path("b.csv")) == read_csv(Path("a.csv"))
    assert cli("inspect", packed, "--json").json["problems"] == []
    pictures = [Path(f"{name}.html").read_text().count("data:image/") for name in "ab"]
    assert pictures[0] == pictures[1] > 0


def test_rows_in_memory_share_them_too(data, recipe):
    options = Options(recipe=recipe)
    held = read_dataset({split: rows_of(data, split) for split in SPLITS})
    assert extract(held, options=options)["image"].computed == 72
    assert extract(read_dataset(data), options=options)["image"].computed == 0
    for name, dataset in (("a", read_dataset(data)), ("b", held)):
        train(dataset, head="linear", out=name, options=options)
    assert read_csv(Path("b/predictions-test.csv")) == read_csv(Path("a/predictions-test.csv"))
