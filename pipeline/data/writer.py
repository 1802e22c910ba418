"""Writing a dataset as one CSV manifest that survives being opened and saved in a spreadsheet."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from memefuse.cache import digest_bytes, write_atomically
from memefuse.pipeline.data.columns import KNOWN_NAMES, has_column
from memefuse.pipeline.data.dataset import (
    OUTSIDE,
    OUTSIDE_BOTH,
    TEXT_SOURCE,
    Dataset,
    Meme,
    shown_post,
    shown_text,
)
from memefuse.pipeline.data.decisions import KEY, OPTIONAL, TIME
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.media.source import ImageError, Source, read_source
from memefuse.pipeline.data.pictures import has_picture_suffix
from memefuse.pipeline.data.table import PictureCell, as_text, is_given
from memefuse.pipeline.data.text import fold, normalise, normalise_text
from memefuse.pipeline.data.text_column import POST
from memefuse.pipeline.data.votes import is_annotator

COLUMNS = ("id", "image", "text", "label", "split", TEXT_SOURCE)
# A spreadsheet runs a formula, and rewrites a date, a boolean and all but the plainest numbers.
# A zero-width space keeps such a cell text, and the reader drops those from every cell.
ZERO_WIDTH_SPACE = "\u200b"
CONVERTED = re.compile(r"(?is)[=+@-].*|\d[\d\s.,:/%e+-]*|true|false")
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,10})(\.\d{0,8}[1-9])?")


def write_manifest(dataset: Dataset, text_sources: Sequence[str | None], path: Path) -> None:
    """Write the manifest. Pictures with no usable path are copied to a folder beside it."""
    names: Sequence[object] = dataset.classes
    given = [_given_label(meme) for meme in dataset.memes]
    # Where the dataset's own 0 is hateful, numbers in `label` would be easy to mistake.
    if len(names) == 2 and 0 not in map(meaning, dataset.reading.get("hateful", ())):
        names = (0, 1)
    labels = [_label(meme, names) for meme in dataset.memes]
    is_same = [*map(_as_cell, labels)] == [*map(_as_cell, given)]
    extras = [_other_cells(meme, is_same) for meme in dataset.memes]
    others = _name_columns([*dict.fromkeys(name for cells in extras for name in cells)])
    posts = [POST] if any(meme.post for meme in dataset.memes) else []
    # With a byte order mark, by which Excel knows UTF-8.
    with write_atomically(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, [*COLUMNS, *posts, *others.values()]))
        for meme, label, source, cells in zip(
            dataset.memes, labels, text_sources, extras, strict=True
        ):
            image = meme.image and _picture_path(meme.image, path)
            own = [meme.id, image, meme.text, label, meme.split, source, *[meme.post] * len(posts)]
            writer.writerow(map(_as_cell, [*own, *map(cells.get, others)]))


def _label(meme: Meme, names: Sequence[object]) -> object:
    """Its class, or the list of its votes."""
    if meme.votes:
        return [names[vote] for vote in meme.votes]
    return None if meme.label is None else names[meme.label]


def _given_label(meme: Meme) -> object:
    """Its label as the dataset gave it, before classes were merged."""
    if not (origin := meme.origin):
        return None
    if merged := [int(v) if v in ("0", "1") else v for v in origin.merged]:
        return merged if len(merged) > 1 else merged[0]
    return origin.cells.get(origin.table.roles.get("label", ""))


def _other_cells(meme: Meme, is_label_written: bool) -> dict[str, object]:
    """The cells of a meme's original row that the standard columns do not already hold."""
    if not meme.origin:
        return {}
    roles, cells = dict(meme.origin.table.roles), dict(meme.origin.cells)
    # The label column is kept whole, unless `label` is the same in name and in every cell.
    if (label := roles.get("label")) and not (is_label_written and fold(label) == "label"):
        cells[roles.pop("label")] = _given_label(meme)
    if not meme.image:
        roles.pop("image", None)
    left_out = {TEXT_SOURCE, KEY, TIME, *roles.values()}
    cells.pop(OUTSIDE, None)
    if meme.origin.is_outside:
        is_hidden = (meme.text and not shown_text(meme)) or (meme.post and not shown_post(meme))
        cells[OUTSIDE] = OUTSIDE_BOTH if is_hidden else "picture"
    if KEY in cells:
        left_out |= {*OPTIONAL} - {OUTSIDE}
    if meme.votes:  # The row is only the first annotator's.
        left_out.update(filter(is_annotator, cells))
    return {
        name: value
        for name, value in cells.items()
        if name not in left_out and not isinstance(value, bytes | PictureCell)
    }


def _name_columns(columns: Sequence[str]) -> dict[str, str]:
    """Each extra column's output name. One that would change how the table is read is renamed."""
    names, taken = {name: name for name in columns}, {*map(fold, columns)}
    # An annotation tool's export is known by these, and its answers must not be applied twice.
    reserved = {"label", POST, *(["annotation id", "answer"] if "annotation_id" in columns else [])}
    roles = KNOWN_NAMES.keys() - {"label"}
    for column in columns:
        if fold(column) in reserved or any(has_column([column], role) for role in roles):
            while fold(names[column]) in taken:
                names[column] = f"original {names[column]}"
            taken.add(fold(names[column]))
    return names


def _picture_path(picture: Source, table: Path) -> str:
    """A picture's path, relative if it is under the table's folder, so that both can be moved."""
    folder = table.parent.resolve()
    if not (isinstance(picture, Path) and all(map(_survives_reading, picture.parts))):
        picture = _copy(picture, folder / f"{table.stem}-pictures")
    return (picture.relative_to(folder) if picture.is_relative_to(folder) else picture).as_posix()


def _survives_reading(name: str) -> bool:
    return normalise_text(name).replace("\\", "/") == normalise("NFC", name)


def _copy(picture: Source, folder: Path) -> Path:
    """Copy a picture under its digest. An unreadable one gets a missing path, so it still fails."""
    suffix = Path(picture.name).suffix if has_picture_suffix(picture.name) else ".jpg"
    path = folder / f"unreadable{suffix}"
    with suppress(ImageError):
        path = path.with_stem(digest_bytes(content := read_source(picture))[:16])
        with write_atomically(path) as draft:
            draft.write_bytes(content)
    return path


def _as_cell(value: object) -> str:
    if isinstance(value, list | Mapping):
        value = json.dumps(value, ensure_ascii=False, default=str)
    text = normalise_text(as_text(value)) if is_given(value) else ""
    is_fragile = CONVERTED.fullmatch(text) and not PLAIN_NUMBER.fullmatch(text)
    return ZERO_WIDTH_SPACE + text if is_fragile else text
