"""Reading MMHS150K as published: JSON keyed by tweet, with three votes each, and split id lists."""

from pathlib import Path
from typing import Any

from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.data.layout import role_of, split_order
from memefuse.pipeline.data.rows import Row, read_rows
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import decode_text, numbered_lines
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError

MANIFEST = "mmhs150k_gt.json"
HEADER = ["id", "image", "tweet_text", "img_text", "hate", "labels", "labels_str", "split"]
ROLES = {"text": "tweet_text", "label": "hate"}


def holds(path: Path, files: TableFiles) -> bool:
    return _find_manifest(path, files) is not None


def read(path: Path, files: TableFiles) -> list[Row]:
    manifest = _find_manifest(path, files)
    assert manifest
    tweets = files.read_json(manifest)
    splits = _read_splits(manifest.parent / "splits", files, tweets)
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
        row = {key: tweets[name].get(key) for key in HEADER}
        row |= {"id": name, "image": f"{name}.jpg", "hate": [BINARY_CLASSES[v > 0] for v in votes]}
        row["split"] = splits.get(name, "unlisted" if splits else "train")
        if wants_ocr and f"{name}.json" in files.tree.entries(folder):
            row["img_text"] = files.read_json(folder / f"{name}.json", False).get("img_text")
        rows.append(row)
    numbers = {name: number for number, name in enumerate(tweets, 1)}
    table = Table(
        manifest, HEADER, [(numbers[r["id"]], r) for r in rows], unit="tweet", roles=ROLES
    )
    return list(read_rows(table, "train", files.chosen))


def _find_manifest(path: Path, files: TableFiles) -> Path | None:
    if path != files.tree.root:
        return path if path.name.lower() == MANIFEST else None
    names = ((folder, name) for folder, names in files.tree.walk() for name in names)
    return next((folder / name for folder, name in names if name.lower() == MANIFEST), None)


def _read_splits(folder: Path, files: TableFiles, tweets: dict[str, Any]) -> dict[str, str]:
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
