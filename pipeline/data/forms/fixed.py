"""Reading the layouts with fixed file names: Hugging Face's `save_to_disk`, and MMHS150K."""

from pathlib import Path
from typing import Any

from memefuse.pipeline.data.formats.columnar import read_arrow
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.data.layout import ROLES, role_of, split_name, split_order
from memefuse.pipeline.data.roles import find_roles
from memefuse.pipeline.data.rows import Row, read_rows
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import decode_text, numbered_lines
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

INDEX, STATE, INFO = "dataset_dict.json", "state.json", "dataset_info.json"
TWEETS = "mmhs150k_gt.json"
TWEET_COLUMNS = ["id", "image", "tweet_text", "img_text", "hate", "labels", "labels_str", "split"]


def holds(path: Path, files: TableFiles) -> bool:
    return bool(_find_folders(path, files) or _find_tweets(path, files))


def read(path: Path, files: TableFiles) -> list[Row]:
    if folders := _find_folders(path, files):
        return _read_saved(folders, files)
    return _read_tweets(_find_tweets(path, files)[0], files)


def _read_saved(folders: list[Path], files: TableFiles) -> list[Row]:
    """Read what `save_to_disk` wrote: a folder of Arrow shards for each split."""
    rows: list[Row] = []
    for split, folder in _find_splits(folders, files).items():
        has_info = INFO in files.tree.entries(folder)
        features = files.read_json(folder / INFO).get("features") if has_info else None
        # Other Arrow files there are what `map` and `filter` have cached.
        for entry in _listed(files, folder / STATE, "_data_files", dict):
            if (name := str(entry.get("filename"))) not in files.tree.entries(folder):
                raise InputError(f"{folder / STATE} names {name}, which is not there. Copy it too.")
            shard = folder / name
            table = read_arrow(shard, files.tree.source(shard), features)
            files.record(shard, table)
            if table.rows:
                rows += read_rows(find_roles(table, files.chosen), split, files.chosen)
    return rows


def _find_folders(path: Path, files: TableFiles) -> list[Path]:
    return [
        folder
        for folder, names in (files.tree.walk() if path == files.tree.root else ())
        if STATE in names and (INFO in names or any(name.endswith(".arrow") for name in names))
    ]


def _find_splits(folders: list[Path], files: TableFiles) -> dict[str, Path]:
    if INDEX in files.tree.entries(top := folders[0].parent) and folders[0] != files.tree.root:
        names = _listed(files, top / INDEX, "splits", str)
        if lacking := [name for name in names if top / name not in folders]:
            raise InputError(f"{top / INDEX} names {lacking[0]}, which is not there. Copy it too.")
        splits = {split_name(name): top / name for name in names}
        folders = [folder for folder in folders if folder.parent != top] + [*splits.values()]
    else:
        root = files.tree.root  # A dataset's name, such as stress_test, is not a split.
        splits = {
            (ROLES.get(fold(f.name)) if f == root else role_of(f.name)) or "train": f
            for f in folders
        }
    if len(splits) < len(folders):
        raise InputError(
            f"{files.tree.root} holds several saved datasets: {listing(map(files.name, folders))}. "
            "Give one of them as DATA."
        )
    return {split: splits[split] for split in sorted(splits, key=split_order)}


def _listed(files: TableFiles, path: Path, key: str, kind: type) -> list[Any]:
    items = files.read_json(path).get(key)
    if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
        raise InputError(f"{path} has no list of {key}. Save the dataset again.")
    return items


def _read_tweets(manifest: Path, files: TableFiles) -> list[Row]:
    """Read MMHS150K as published: JSON by tweet, with three votes each, and each split's ids."""
    tweets = files.read_json(manifest)
    splits = _read_id_lists(manifest.parent / "splits", files, tweets)
    # Each tweet's OCR text is a file of its own, so these are read only on request.
    wants_ocr = fold(files.chosen.get("text", "")) == "img text"
    folder = manifest.parent / "img_txt"
    rows = []
    for name in {**splits, **tweets}:
        votes = tweets[name].get("labels") if isinstance(tweets[name], dict) else None
        if not isinstance(votes, list) or not all(vote in range(6) for vote in votes):
            raise InputError(
                f"{manifest}: tweet {name} has no list of labels from 0 to 5. Mend it."
            )
        row = {key: tweets[name].get(key) for key in TWEET_COLUMNS}
        row |= {"id": name, "image": f"{name}.jpg", "hate": [BINARY_CLASSES[v > 0] for v in votes]}
        row["split"] = splits.get(name, "unlisted" if splits else "train")
        if wants_ocr and f"{name}.json" in files.tree.entries(folder):
            row["img_text"] = files.read_json(folder / f"{name}.json", False).get("img_text")
        rows.append(row)
    numbers = {name: number for number, name in enumerate(tweets, 1)}
    table = Table(manifest, TWEET_COLUMNS, [(numbers[r["id"]], r) for r in rows], unit="tweet")
    table.roles.update(text="tweet_text", label="hate")
    return list(read_rows(table, "train", files.chosen))


def _find_tweets(path: Path, files: TableFiles) -> list[Path]:
    folders = files.tree.walk() if path == files.tree.root else [(path.parent, [path.name])]
    return [folder / name for folder, names in folders for name in names if name.lower() == TWEETS]


def _read_id_lists(folder: Path, files: TableFiles, tweets: dict[str, Any]) -> dict[str, str]:
    """Each listed tweet's split, with training first."""
    names = [name for name in files.tree.entries(folder) if name.endswith("_ids.txt")]
    splits: dict[str, str] = {}
    for name in sorted((n for n in names if not n.startswith(".")), key=split_order):
        path, split = folder / name, role_of(name) or name.removesuffix("_ids.txt")
        for line, tweet in numbered_lines(decode_text(path, files.read(path))):
            if tweet not in tweets:
                raise InputError(
                    f"{path}, line {line}: {tweet[:80]} is not a tweet of the dataset."
                )
            if splits.setdefault(tweet, split) != split:
                raise InputError(
                    f"{path}, line {line}: {tweet} is in {splits[tweet]} too. Keep one."
                )
    return splits
