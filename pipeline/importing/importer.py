"""`import_regions`: matches precomputed region features to a dataset, and caches them."""

import itertools
import logging
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from memefuse.cache import ShardWriter, StageStore, write_pin
from memefuse.cache.files import lock
from memefuse.features.regions import Imported, Regions, region_columns
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.importing.entry import Entry
from memefuse.pipeline.importing.files import read_entries
from memefuse.pipeline.importing.matching import BY, Matcher
from memefuse.pipeline.options import cache_root
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.recipes import StageRecipe
from memefuse.pipeline.recipes.recipe import REGIONS
from memefuse.pipeline.stages.inputs import Digests, Keys
from memefuse.pipeline.stages.stage import open_stage
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

PROBLEMS_SHOWN = 20
# The feature width is the commonest among this many first rows: any one may be damaged.
WIDTH_SAMPLE = 9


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

    def add_problem(self, entry: Entry, reason: str) -> None:
        """Add a refused row to `problems`, and log a warning for the first few.

        Args:
            entry: The row.
            reason: Why it is left out.
        """
        self.problems.append((entry.place, reason))
        if len(self.problems) <= PROBLEMS_SHOWN:
            log.warning("%s is left out: %s", entry.place, reason)
        elif len(self.problems) == PROBLEMS_SHOWN + 1:
            log.warning("more rows are left out; --json lists all")

    refuse = add_problem  #: Alias of `add_problem`.


class _Row(NamedTuple):
    entry: Entry
    key: str
    regions: Regions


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
        match: What the names in the files are: `"id"` for meme ids, or `"image"` for picture file
            names. By default either.
        cache: The cache folder, as in `Options`.

    Returns:
        The row counts, the refused rows, and the memes that still have no regions.

    Raises:
        InputError: If the dataset has no pictures, a file is missing, or no row is usable.
    """
    paths = [expand(file) for file in ([files] if isinstance(files, str | Path) else files)]
    if not paths or not name:
        raise InputError("an import needs DATA, one or more FILES, and a --name that is not empty.")
    if match not in (*BY, None):
        raise InputError(f"--match must be {' or '.join(BY)}, not {match!r}.")
    if not dataset.has("image"):
        raise InputError(f"{dataset.path} has no images, and regions are stored by their picture.")
    entries = read_entries(paths)
    root = cache_root(cache)
    require_folder(root, "--cache", writable=True)
    keys = Digests(dataset, root).keys(Imported.reads)
    result = ImportResult()
    # An .npy file is named after its meme, and `cache forget` could not take that name out again.
    provenance = {"imported_from": [path.name for path in paths if path.suffix != ".npy"]}
    with (
        lock(root, f"import:{name}"),
        progress_bar("importing", None, "row", iterable=entries) as shown,
        ShardWriter(store := _open_store(name, root), provenance) as writer,
    ):
        rows = _of_one_width(_matched(shown, Matcher(dataset, match), keys, result), store, result)
        _store(rows, store, writer, result)
    if not result.imported + result.cached:
        ids = listing((meme.id for meme in dataset.memes), 3)
        cause = "{}: {}".format(*result.problems[0]) if result.problems else f"no id matches {ids}"
        raise InputError(f"nothing was imported from {listing(paths, 3)}: {cause}.")
    lacking = set(store.missing((key for key in keys if isinstance(key, str)), ["pooled"]))
    result.missing = [
        meme.id
        for meme, key in zip(dataset.memes, keys, strict=True)
        if not isinstance(key, str) or key in lacking
    ]
    return result


def _open_store(name: str, root: Path) -> StageStore:
    recipe = StageRecipe("imported", Imported(model=name), (), Path())
    store = open_stage(REGIONS, recipe, root, "exact").store
    if store.folder.exists():
        return store
    # A new key, so that captions made from a pruned import of this name are not served again.
    write_pin(root, str(store.identity["weights"]), secrets.token_hex(8))
    return open_stage(REGIONS, recipe, root, "exact").store


def _matched(
    entries: Iterable[Entry], matcher: Matcher, keys: Keys, result: ImportResult
) -> Iterator[_Row]:
    for entry in entries:
        found = {keys[row] for row in matcher.rows(entry.id)} if entry.id else set()
        if not found and entry.id is not None:
            result.unmatched += 1
            continue
        try:
            regions = entry.read()
        except ValueError as error:
            result.add_problem(entry, str(error))
            continue
        key, *others = found
        if others:
            result.add_problem(
                entry, f"{entry.id} could be {len(found)} pictures. Say which with --match"
            )
        elif isinstance(key, str):
            yield _Row(entry, key, regions)
        else:
            result.add_problem(entry, key.reason)


def _of_one_width(rows: Iterator[_Row], store: StageStore, result: ImportResult) -> Iterator[_Row]:
    """Refuse the rows whose feature width is not the import's."""
    # A TSV row with no boxes does not show its width.
    first: list[_Row] = []
    votes: Counter[int] = Counter()
    while votes.total() < WIDTH_SAMPLE and (row := next(rows, None)):
        first.append(row)
        votes.update(filter(None, row.regions.features.shape[1:]))
    if stored := store.keys("pooled")[:1]:
        width = len(store.read(stored, "pooled")[0])
    else:
        width = max(votes, key=votes.__getitem__, default=0)
    for entry, key, regions in itertools.chain(first, rows):
        if not width:
            result.add_problem(entry, "no row has a box")
        elif not len(regions.boxes):
            yield _Row(entry, key, replace(regions, features=np.empty((0, width), np.float32)))
        elif (own := regions.features.shape[1]) != width:
            result.add_problem(entry, f"its features are {own} wide, and this import's are {width}")
        else:
            yield _Row(entry, key, regions)


def _store(
    rows: Iterable[_Row], store: StageStore, writer: ShardWriter, result: ImportResult
) -> None:
    seen: dict[str, tuple[str | None, int]] = {}  # Each key's first id and content.
    for entry, key, regions in rows:
        columns = region_columns([regions])
        content = hash((columns["pooled"][0].tobytes(), columns["boxes"][0].tobytes()))
        if key in seen:
            if seen[key][0] == entry.id and seen[key][1] != content:
                result.add_problem(
                    entry, f"it repeats {entry.id} with other values; the first is kept"
                )
            else:
                result.repeated += 1
            continue
        seen[key] = (entry.id, content)
        if store.missing([key], columns):
            writer.add([key], columns)
            result.imported += 1
        elif content == hash(tuple(store.read([key], c)[0].tobytes() for c in ("pooled", "boxes"))):
            result.cached += 1
        else:
            result.add_problem(
                entry, "an earlier import stored other values. Give this one a --name"
            )
