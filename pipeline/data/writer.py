"""Writing a dataset as one CSV manifest that survives being opened and saved in a spreadsheet."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from memefuse.cache import digest_bytes, write_atomically
from memefuse.pipeline.data.columns import KNOWN_NAMES, has_column
from memefuse.pipeline.data.dataset import Dataset, Meme
from memefuse.pipeline.data.decisions import KEY, TEXT_SOURCE, TIME
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.source import Source, read_source
from memefuse.pipeline.data.pictures import has_picture_suffix
from memefuse.pipeline.data.table import PictureCell, as_text, is_given
from memefuse.pipeline.data.text import fold, normalise, normalise_text
from memefuse.pipeline.data.votes import is_annotator

COLUMNS = ("id", "image", "text", "label", "split", TEXT_SOURCE)
# A spreadsheet runs a formula, and rewrites a date, a boolean and all but the plainest numbers.
# A zero-width space keeps such a cell text, and the reader drops those from every cell.
ZERO_WIDTH_SPACE = "\u200b"
CONVERTED = re.compile(r"(?is)[=+@-].*|\d[\d\s.,:/%e+-]*|true|false")
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,10})(\.\d{0,8}[1-9])?")


def write_manifest(dataset: Dataset, text_sources: Sequence[str | None], path: Path) -> None:
    """Write the manifest. Pictures with no usable path are copied to a folder beside it."""
    extras = [_other_cells(meme, dataset.classes) for meme in dataset.memes]
    others = _name_columns([*dict.fromkeys(name for cells in extras for name in cells)])
    # With a byte order mark, by which Excel knows UTF-8.
    with write_atomically(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, [*COLUMNS, *others.values()]))
        for meme, source, cells in zip(dataset.memes, text_sources, extras, strict=True):
            image = meme.image and _picture_path(meme.image, path)
            label = _label(meme, dataset.classes)
            own = [meme.id, image, meme.text, label, meme.split, source]
            writer.writerow(map(_as_cell, [*own, *map(cells.get, others)]))


def _label(meme: Meme, classes: Sequence[str]) -> object:
    """Its class, or the list of its votes."""
    names: Sequence[object] = classes if len(classes) > 2 else (0, 1)
    if meme.votes:
        return [names[vote] for vote in meme.votes]
    return None if meme.label is None else names[meme.label]


def _other_cells(meme: Meme, classes: Sequence[str]) -> dict[str, object]:
    """The cells of a meme's original row that the standard columns do not already hold."""
    if not meme.origin:
        return {}
    roles, cells = meme.origin.table.roles, meme.origin.cells
    label = _as_cell(cells.get(roles.get("label", "")))
    written = dict.fromkeys(roles, True)
    written["image"] = bool(meme.image)
    written["label"] = bool(meme.votes) or label == _as_cell(_label(meme, classes))
    left_out = {TEXT_SOURCE, KEY, TIME, *(name for role, name in roles.items() if written[role])}
    if meme.votes:  # The row is only the first annotator's.
        left_out.update(filter(is_annotator, cells))
    return {
        name: value
        for name, value in cells.items()
        if name not in left_out and not isinstance(value, bytes | PictureCell)
    }


def _name_columns(columns: Sequence[str]) -> dict[str, str]:
    """Each extra column's output name. One that could be mistaken for a standard one is renamed."""
    names, taken = {name: name for name in columns}, {*map(fold, columns)}
    for column in (c for c in columns if any(has_column([c], role) for role in KNOWN_NAMES)):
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
