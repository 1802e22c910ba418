"""`import_features`: matches precomputed vectors to memes, and caches them under a name."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memefuse.cache.imports import (
    ImportStore,
    current_parts,
    part_store,
    read_versions,
    write_version,
)
from memefuse.cache.keys import KEY_LENGTH
from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.importing.common import MemeIndex, find_missing, locked_cache
from memefuse.pipeline.importing.vector_files import EMBEDDING, Vectors, read_vectors
from memefuse.pipeline.options import split_names
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes.recipe import BUILT_IN, STAGE_NAME, read_recipe
from memefuse.pipeline.stages.keys import HashedMemes

log = logging.getLogger(__name__)

IDS_SHOWN = 5

Pairs = list[tuple[int, int]]  # A row of the file, and its meme's position in the dataset.


@dataclass(frozen=True)
class VectorImport:
    """The result of `import_features`.

    Attributes:
        name: The name that the vectors are stored under.
        width: The length of each vector.
        columns: The file's arrays that were read, from left to right.
        imported: The number of rows that were new under this name.
        cached: The number of rows that it already had, with the same values.
        replaced: Whether the name had other values, which this import replaced.
        unknown: The file's ids that match no meme.
        missing: The ids of the memes that still have no row.
    """

    name: str
    width: int
    columns: list[str]
    imported: int
    cached: int
    replaced: bool
    unknown: list[str]
    missing: list[str]


@as_input_errors()
def import_features(
    dataset: Dataset,
    file: str | Path,
    *,
    name: str = "imported",
    columns: Sequence[str] | None = None,
    cache: str | Path | None = None,
) -> VectorImport:
    """Store a precomputed vector for each meme, so that `name` can be used as a feature.

    Rows of new memes are added to those that the name already has. If the file has different values
    for a meme that the name has, the file replaces all of the name's rows. Earlier runs keep the
    values that they were trained on.

    Args:
        dataset: The memes that the vectors belong to.
        file: An `.npz` or Parquet file with ids, or an `.npy` with its rows in manifest order.
        name: The name to store the features under, by which later commands refer to them. It must
            not be that of a built-in stage.
        columns: The arrays of an `.npz` file, or the columns of a Parquet file, that hold the
            vectors. They are concatenated. By default `embedding`, or else those that clearly hold
            features.
        cache: The cache folder, as in `Options`.

    Returns:
        The row counts, and the ids that did not match.

    Raises:
        InputError: If the file is faulty or ambiguous. Nothing is stored then.
    """
    _check_name(name)
    path, id_column = expand(file), dataset.reading.get("id_column")
    table = read_vectors(path, split_names(columns), id_column, dataset.columns)
    with locked_cache(cache, name) as root:
        keys = HashedMemes.of_dataset(dataset, root).identities
        pairs, unknown = _match(path, table, dataset, keys)
        rows = _one_row_each(path, table, dataset, keys, pairs)
        found = sorted(rows)  # So that the order of the file's rows does not change their digest.
        values = table.values[[rows[key] for key in found]]
        cached, replaced = _store(path, root, name, found, values)
        store = ImportStore(root, name, {}, name, current_parts(root, name))
    missing = find_missing(dataset, keys, store, EMBEDDING)
    if unknown:
        log.warning("%s: ids that no meme has are not imported: %s", path, _summarise(unknown))
    if missing:
        log.warning("memes with no row, which runs on %s leave out: %s", name, _summarise(missing))
    width, imported = values.shape[1], len(found) - cached
    return VectorImport(name, width, table.columns, imported, cached, replaced, unknown, missing)


def _check_name(name: str) -> None:
    if not STAGE_NAME.fullmatch(name):
        raise InputError(
            f"--name {name!r}: give up to 64 letters, digits, - and _, and start with a letter "
            "or a digit."
        )
    for recipe in sorted(BUILT_IN, key=lambda each: each != "default"):
        if name == RAW_TEXT or name in read_recipe(recipe).stages:
            raise InputError(
                f"--name {name}: the recipe {recipe} has a stage of that name. Choose another, "
                f"such as my-{name}."
            )


def _match(
    path: Path, table: Vectors, dataset: Dataset, keys: Sequence[str]
) -> tuple[Pairs, list[str]]:
    """The rows that belong to a meme, and the ids that no meme has."""
    memes = dataset.memes
    if table.ids is None:
        if len(table.values) != len(memes):
            sizes = Counter(meme.split for meme in memes)
            raise InputError(
                f"{path} has the shape {table.values.shape}, and {dataset.path} has {len(memes)} "
                f"memes ({listing(f'{split} {size}' for split, size in sizes.items())}). Give a "
                "row for each in that order, or an .npz with `id`. If these are mmf's regions, "
                f"{path.stem}_info.npy is missing."
            )
        return [(row, row) for row in range(len(memes))], []
    index, pairs, unknown, shared = MemeIndex(dataset, "id"), [], [], {}
    uses, moved = Counter(table.ids), []
    for row, id_ in enumerate(table.ids):
        found = index.find(id_)
        if table.splits and found:
            own = [each for each in found if memes[each].split == table.splits[row]]
            if own or uses[id_] > 1:
                found = own
            else:
                moved.append(id_)
        if len({keys[each] for each in found}) > 1:
            shared[id_] = dict.fromkeys(memes[each].split for each in found)
        elif found:
            pairs.append((row, found[0]))
        else:
            unknown.append(id_)
    if shared:
        first, splits = next(iter(shared.items()))
        raise InputError(
            f"{path}: ids that stand for several memes of {dataset.path}: {_summarise([*shared])}. "
            f"{first} is in {' and '.join(splits)}. Add each row's `split` to the file, or save "
            "the rows in manifest order as an .npy."
        )
    if not pairs:
        raise InputError(
            f"{path}: no id matches. It has {listing(unknown, 3)}, and {dataset.path} has "
            f"{listing((meme.id for meme in memes), 3)}. Check the file, and --id-column."
        )
    if moved:
        log.warning("%s: ids that the dataset has in another split: %s", path, _summarise(moved))
    return pairs, unknown


def _one_row_each(
    path: Path, table: Vectors, dataset: Dataset, keys: Sequence[str], pairs: Pairs
) -> dict[str, int]:
    """The file's row for each cache key. An id may repeat as often as the manifests list it."""
    values, ids = table.values, [meme.id for meme in dataset.memes]
    listed, given = Counter(keys), Counter(keys[meme] for _, meme in pairs)
    if repeated := [ids[meme] for _, meme in pairs if given[keys[meme]] > listed[keys[meme]]]:
        raise InputError(
            f"{path}: ids that are repeated: {_summarise([*dict.fromkeys(repeated)])}. "
            "Give each meme one row."
        )
    is_finite = np.asarray(np.isfinite(values).all(1))
    if faulty := [ids[meme] for row, meme in pairs if not is_finite[row]]:
        raise InputError(
            f"{path}: memes whose row has a NaN, or a value that is infinite as a float32: "
            f"{_summarise(faulty)}. Mend those rows, or leave them out of a file that has ids."
        )
    rows = {keys[meme]: row for row, meme in reversed(pairs)}
    later = ((values[row], meme) for row, meme in pairs if row != rows[keys[meme]])
    if others := [ids[meme] for own, meme in later if (own != values[rows[keys[meme]]]).any()]:
        log.warning(
            "memes that are listed twice keep the first of their rows: %s", _summarise(others)
        )
    return rows


def _store(
    path: Path, root: Path, name: str, keys: list[str], values: NDArray[np.float32]
) -> tuple[int, bool]:
    """Store the vectors. Returns how many rows were cached, and whether values were replaced."""
    # Drop a part whose rows are lost: nothing could tell whether the new values differ from them.
    parts = [part for part in current_parts(root, name) if _is_intact(root, name, part)]
    stores = [store for part in parts if (store := part_store(root, name, part)).columns]
    held, replaced = set[str](), False
    for store in stores:
        lacking = set(store.missing(keys, [EMBEDDING]))
        if rows := [row for row, key in enumerate(keys) if key not in lacking]:
            held.update(shared := [keys[row] for row in rows])
            replaced |= not np.array_equal(store.read(shared, EMBEDDING), values[rows])
    if stores and not held:
        [sample] = stores[0].read(stores[0].keys(EMBEDDING)[:1], EMBEDDING)
        if len(sample) != values.shape[1]:
            raise InputError(
                f"{path}: its vectors are {values.shape[1]} wide, and those of other memes in "
                f"{name} are {len(sample)} wide. Choose another --name."
            )
    if len(held) == len(keys) and not replaced:
        return len(held), False

    digest = sha256("".join(keys).encode())
    digest.update(values.data)
    store = part_store(root, name, part := digest.hexdigest()[:KEY_LENGTH])
    store.verify(keys, [EMBEDDING])
    if store.missing(keys, [EMBEDDING]):  # One shard, so that no kill leaves half of a part.
        store.write(keys, {EMBEDDING: values}, {}, {"imported_from": [path.name]})
    if replaced or not parts:  # Re-importing a file also restores the parts added after it.
        earlier = [version for version in read_versions(root, name) if version[0] == part]
        parts = [each for each in (earlier or [[]])[-1] if _is_intact(root, name, each)]
    write_version(root, name, [*dict.fromkeys([*parts, part])])
    if replaced:
        log.warning(
            "%s stood for other values. Earlier runs keep those, and new ones get this file's. "
            "Rows of other memes are not carried over: import those again.",
            name,
        )
    return 0 if replaced else len(held), replaced


def _is_intact(root: Path, name: str, part: str) -> bool:
    store = part_store(root, name, part)
    store.verify(store.keys(EMBEDDING), [EMBEDDING])
    return bool(store.shards)


def _summarise(ids: Sequence[str]) -> str:
    return f"{len(ids)} ({listing(ids, IDS_SHOWN)})"
