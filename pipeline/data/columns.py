"""Finding a manifest's header, and its id, image, text, label and split columns."""

from collections.abc import Iterable, Mapping, Sequence

from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

# Names as `fold` gives them, in tiers: an earlier tier wins, and two in one tier are ambiguous.
KNOWN_NAMES = {
    "id": ["id", "meme id, image id, post id, uid"],
    "image": [
        "image, img, images, image name, image path, image file, image filename, img name, "
        "img path, imagename, file name, filename, file path, filepath, picture, photo",
        "file, path, meme",
        "name",
    ],
    "text": [
        "text corrected, corrected text, corrected ocr, ocr corrected, corrected ocr text, "
        "ocr text corrected, correctedtext, corrected caption, corrected transcription",
        "text, texts, meme text, text transcription, transcription, transcript",
        "caption, captions, sentence",
        "text ocr, ocr text, ocr, ocr extracted text, extracted text, text extracted",
    ],
    "label": [
        "label, labels, class, hate, hateful, is hate, is hateful, hate speech, offensive, "
        "harmful, misogynous",
        "choice",
    ],
    "split": ["split", "set, subset, partition"],
}
_TIERS = {role: [set(tier.split(", ")) for tier in tiers] for role, tiers in KNOWN_NAMES.items()}
_ALL_NAMES = {name for tiers in _TIERS.values() for tier in tiers for name in tier}


def count_known_names(cells: Iterable[str], chosen: Mapping[str, str]) -> int:
    """Count the cells that are known column names. This tells a header from a data row."""
    return len({fold(cell) for cell in cells} & {*_ALL_NAMES, *map(fold, chosen.values())})


def has_column(header: Iterable[str], role: str) -> bool:
    return any(fold(name) in tier for name in header for tier in _TIERS[role])


def columns_for(header: Iterable[str], role: str, chosen: Mapping[str, str]) -> list[str]:
    """All columns that may have a role, the likeliest first."""
    tiers = [{fold(chosen[role])}] if role in chosen else _TIERS[role]
    folded = {name: fold(name) for name in header}
    return [name for tier in tiers for name in folded if folded[name] in tier]


def has_meme_columns(header: Iterable[str], chosen: Mapping[str, str]) -> bool:
    """Whether a header has an image or text column. `name` counts only beside a label column."""
    names = set(map(fold, header))
    known = set().union(*_TIERS["image"][:-1], *_TIERS["text"], map(fold, chosen.values()))
    return bool(names & known or (names & _TIERS["image"][-1] and names & _TIERS["label"][0]))


def find_header(rows: Sequence[Sequence[str]], chosen: Mapping[str, str]) -> int:
    """The index of the header among a table's first rows."""
    scores = [count_known_names(cells, chosen) for cells in rows]
    best = scores.index(max(scores))
    # A data row can look like a header, as "meme, offensive" does.
    plain = {*_TIERS["image"][0], *set().union(*_TIERS["text"]), *map(fold, chosen.values())}
    for index, cells in enumerate(rows[:best]):
        names = [fold(cell) for cell in cells if cell.strip()]
        if plain & set(names) and len(names) >= sum(bool(cell.strip()) for cell in rows[best]):
            return index
    return best


def find_columns(header: Sequence[str], chosen: Mapping[str, str], place: str) -> dict[str, str]:
    """The column name for each role in the header. `chosen` has the user's choices, by role."""
    columns = {}
    for role in _TIERS:
        if found := find_column(header, role, chosen, place):
            columns[role] = found
        # A test file often comes without labels; the reader checks that some file has them.
        if role in chosen and role not in columns and role != "label":
            raise InputError(
                f"{place}: no column {chosen[role]!r} for --{role}-column. "
                f"The columns are {listing(header)}."
            )
    if "image" not in columns and "text" not in columns:
        raise InputError(
            f"{place}: found no image or text column among {listing(header)}. "
            "Name one with --image-column or --text-column."
        )
    return columns


def find_column(
    header: Sequence[str], role: str, chosen: Mapping[str, str], place: str
) -> str | None:
    taken = set(map(fold, chosen.values()))
    for tier in [{fold(chosen[role])}] if role in chosen else [t - taken for t in _TIERS[role]]:
        found = [name for name in header if fold(name) in tier]
        if len(found) > 1 and chosen.get(role) in found:
            found = [name for name in found if name == chosen[role]]
        if len(found) > 1:
            way = "Rename one" if len(set(found)) == 1 else f"Choose with --{role}-column"
            raise InputError(f"{place}: the {role} could be in any of {listing(found)}. {way}.")
        if found:
            return found[0]
    return None
