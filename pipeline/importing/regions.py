"""`import_regions`: matches precomputed region features to a dataset, and caches them."""

import logging
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from memefuse.cache import ShardWriter, StageStore, write_pin
from memefuse.features.imported import Imported
from memefuse.features.regions.base import Regions, region_columns
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.importing.common import MATCH_BY, MemeIndex, find_missing, locked_cache
from memefuse.pipeline.importing.region_files import Entry, read_entries
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes.recipe import REGIONS, StageRecipe
from memefuse.pipeline.stages.keys import HashedMemes, Keys
from memefuse.pipeline.stages.stage import open_stage
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

PROBLEMS_SHOWN = 20
# The feature width is the commonest among this many first rows: any one may be damaged.
WIDTH_SAMPLE = 9

Matched = tuple[Entry, str, Regions]  # With its picture's key.


@dataclass
class ImportResult:
    """The result of `import_regions`.

    The four counts and the length of `problems` add up to the number of rows in the files.

    Attributes:
        imported: The number of rows that were stored.
        cached: The number of rows that an earlier import had stored with the same values.
        repeated: The number of rows for the same picture as an earlier row.
        unmatched: The number of rows whose name matches no meme.
        problems: The place and the reason for each row that was refused.
        missing: The ids of the memes that still have no regions.
    """

    imported: int = 0
    cached: int = 0
    repeated: int = 0
    unmatched: int = 0
    problems: list[tuple[str, str]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


@as_input_errors()
def import_regions(
    dataset: Dataset,
    files: str | Path | Sequence[str | Path],
    *,
    name: str = "imported",
    match: str | None = None,
    cache: str | Path | None = None,
) -> ImportResult:
    """Store precomputed region features in the cache, for the detector `imported:NAME`.

    A damaged or ambiguous row is left out and reported, and the others are imported.

    Args:
        dataset: The memes that the regions belong to. Rows are stored by their pictures.
        files: One or more files, or folders of them: mmf's `.npy` pairs or LMDB, or the TSV of
            bottom-up-attention or LXMERT.
        name: The NAME to store them under.
        match: Whether regions are matched to memes by "id", or by the file name of their "image".
            By default, either.
        cache: The cache folder, as in `Options`.

    Returns:
        The row counts, the refused rows, and the memes that still have no regions.

    Raises:
        InputError: If the dataset has no pictures, a file is missing, or no row is usable.
    """
    paths = [expand(file) for file in ([files] if isinstance(files, str | Path) else files)]
    if not paths or not name:
        raise InputError("an import needs DATA, one or more FILES, and a --name that is not empty.")
    if match not in (*MATCH_BY, None):
        raise InputError(f"--match must be {' or '.join(MATCH_BY)}, not {match!r}.")
    if not dataset.has("image"):
        raise InputError(f"{dataset.path} has no images, and regions are stored by their picture.")
    entries, result = read_entries(paths), ImportResult()
    # An .npy file is named after its meme, and `cache forget` could not take that name out again.
    provenance = {"imported_from": [path.name for path in paths if path.suffix != ".npy"]}
    with (
        locked_cache(cache, name) as root,
        ShardWriter(store := _open_store(name, root), provenance) as writer,
    ):
        keys = HashedMemes.of_dataset(dataset, root).keys(Imported())
        with progress_bar("importing", None, "row", iterable=entries) as shown:
            _store(_match(shown, MemeIndex(dataset, match), keys, result), store, writer, result)
    if not result.imported + result.cached:
        ids = listing((meme.id for meme in dataset.memes), 3)
        cause = "{}: {}".format(*result.problems[0]) if result.problems else f"no id matches {ids}"
        raise InputError(f"nothing was imported from {listing(paths, 3)}: {cause}.")
    result.missing = find_missing(dataset, keys, store, "pooled")
    return result


def _open_store(name: str, root: Path) -> StageStore:
    recipe = StageRecipe("imported", Imported(model=name), (), Path())
    store = open_stage(REGIONS, recipe, root, "exact").store
    if store.folder.exists():
        return store
    # A new key, so that captions made from a pruned import of this name are not served again.
    write_pin(root, str(store.identity["weights"]), secrets.token_hex(8))
    return open_stage(REGIONS, recipe, root, "exact").store


def _match(
    entries: Iterable[Entry], index: MemeIndex, keys: Keys, result: ImportResult
) -> Iterator[Matched]:
    """Decode the entries that name one picture of the dataset, and count the others."""
    for entry in entries:
        found = {keys[position] for position in index.find(entry.id)} if entry.id else set()
        if not found and entry.id is not None:
            result.unmatched += 1
            continue
        try:
            regions = entry.read()
            if len(found) > 1:
                raise ValueError(
                    f"{entry.id} could be {len(found)} pictures. Say which with --match"
                )
            if not isinstance(key := found.pop(), str):
                raise ValueError(key.reason)
            yield entry, key, regions
        except ValueError as error:
            _leave_out(entry, str(error), result)


def _store(
    rows: Iterator[Matched], store: StageStore, writer: ShardWriter, result: ImportResult
) -> None:
    width, sampled = _find_width(rows, store)
    seen: dict[str, tuple[str | None, int]] = {}  # Each key's first id and content.
    for entry, key, regions in chain(sampled, rows):
        if not len(regions.boxes):  # Such a row of a TSV does not show its width.
            regions = replace(regions, features=np.empty((0, width), np.float32))
        if (own := regions.features.shape[1]) != width or not width:
            reason = f"its features are {own} wide, and this import's are {width}"
            _leave_out(entry, reason if width else "no row has a box", result)
            continue
        columns = region_columns([regions])
        content = hash((columns["pooled"][0].tobytes(), columns["boxes"][0].tobytes()))
        if key in seen and seen[key][0] == entry.id and seen[key][1] != content:
            _leave_out(entry, f"it repeats {entry.id} with other values; the first is kept", result)
        elif key in seen:
            result.repeated += 1
        elif store.missing([key], columns):
            writer.add([key], columns)
            result.imported += 1
        elif content == hash(tuple(store.read([key], c)[0].tobytes() for c in ("pooled", "boxes"))):
            result.cached += 1
        else:
            _leave_out(
                entry, "an earlier import stored other values. Give this one a --name", result
            )
        seen.setdefault(key, (entry.id, content))


def _find_width(rows: Iterator[Matched], store: StageStore) -> tuple[int, list[Matched]]:
    """The import's feature width, and the rows that were taken from `rows` to find it."""
    if stored := store.keys("pooled")[:1]:
        return len(store.read(stored, "pooled")[0]), []
    sampled, votes = [], Counter[int]()
    while votes.total() < WIDTH_SAMPLE and (row := next(rows, None)):
        sampled.append(row)
        votes.update(filter(None, row[2].features.shape[1:]))
    return max(votes, key=votes.__getitem__, default=0), sampled


def _leave_out(entry: Entry, reason: str, result: ImportResult) -> None:
    result.problems.append((entry.place, reason))
    if len(result.problems) <= PROBLEMS_SHOWN:
        log.warning("%s is left out: %s", entry.place, reason)
    elif len(result.problems) == PROBLEMS_SHOWN + 1:
        log.warning("more rows are left out; --json lists all")
