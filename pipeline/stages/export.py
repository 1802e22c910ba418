"""`export`: writes cached features to one `.npz` or `.jsonl` file, for use outside memefuse."""

import json
import logging
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from memefuse.cache import write_atomically
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.dataset import manifest_paths
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options
from memefuse.pipeline.ownership import EXPORT, require_own
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.posts import with_posts

log = logging.getLogger(__name__)

PIECE = 256  # Rows read at a time: a dataset's grids need not fit in memory.
OWN_MEMBERS = r"id\.npy( split\.npy)?( [\w-]+\.[\w.]+\.npy)+"


@as_input_errors()
def export(
    dataset: Dataset,
    out: str | Path,
    features: Sequence[str] | None = None,
    *,
    options: Options | None = None,
) -> int:
    """Write a dataset's features to one file, extracting those that the cache lacks.

    The file has `id` and each `STAGE.COLUMN`, in manifest order. Memes that failed are left out. In
    an `.npz`, sequences of uneven length are padded with zeros and get a `STAGE.COLUMN.length`, and
    `split` is added if ids repeat.

    Args:
        dataset: The memes.
        out: The file to write, ending in `.npz` or `.jsonl`. An earlier export is replaced.
        features: The features to write, each as `STAGE.COLUMN`, or `STAGE` for all its outputs. By
            default the recipe's.
        options: The cache, the recipe, and how to compute what is missing.

    Returns:
        The number of memes written.

    Raises:
        InputError: If `out` would overwrite a file that is not an export, a stage cannot run, or no
            meme has all the features.
    """
    options = options or Options()
    out = expand(out).absolute()
    if out.suffix not in (".npz", ".jsonl") or out.is_dir():
        raise InputError(
            f"cannot export to {out}. Give --out a file ending in .npz or .jsonl. "
            "`memefuse transcribe` writes OCR's texts as CSV."
        )
    require_folder(out.parent, "--out", writable=True)
    if out.resolve() in [path.resolve() for path in manifest_paths(dataset)]:
        raise InputError(f"{out} is the dataset's own manifest. Choose another --out.")
    if not _is_own_npz(out):
        require_own(out, EXPORT)
    recipe = recipe_for(options)
    dataset = with_posts(dataset, recipe, features, options)
    cached = fill_cache(dataset, recipe, features, options, details=True, one_view=True)
    ids = {row: meme.id for row, meme in enumerate(dataset.memes) if row not in cached.failures}
    if not ids:
        raise InputError(f"{dataset.path}: no meme has all of these stages. Export them apart.")
    if cached.failures:
        log.warning("memes that failed and are left out of %s: %d", out, len(cached.failures))
    is_shared = len({meme.id for meme in dataset.memes}) < len(dataset.memes)
    with write_atomically(out) as temporary:
        if out.suffix == ".npz":
            _write_npz(temporary, cached, ids, [meme.split for meme in dataset.memes if is_shared])
        else:
            _write_jsonl(temporary, cached, ids)
    return len(ids)


def _is_own_npz(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return bool(re.fullmatch(OWN_MEMBERS, " ".join(archive.namelist())))
    return False


def _write_jsonl(path: Path, cached: Extraction, ids: dict[int, str]) -> None:
    columns = {str(feature): _each_row(cached, feature, list(ids)) for feature in cached.features}
    with path.open("w", encoding="utf-8") as file:
        for name in ids.values():
            values = {column: np.asarray(next(rows)).tolist() for column, rows in columns.items()}
            file.write(json.dumps({"id": name, **values}, ensure_ascii=False) + "\n")


def _write_npz(path: Path, cached: Extraction, ids: dict[int, str], splits: list[str]) -> None:
    """Like `numpy.savez`, a row at a time. Uneven sequences are padded, and get their lengths."""
    rows = list(ids)
    with zipfile.ZipFile(path, "w") as archive:

        def put(name: str, array: NDArray[Any]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array)

        put("id", np.array(list(ids.values())))
        if splits:  # Where ids repeat, an import needs these to tell the memes apart.
            put("split", np.array(splits)[rows])
        for feature in cached.features:
            sample = cached.read(feature, rows[:1])
            if isinstance(sample[0], str):  # Of fixed width, since numpy would pickle any other.
                put(str(feature), np.array(list(cached.read(feature, rows)), str))
                continue
            first, shape = sample[0], sample[0].shape
            if isinstance(sample, list):
                lengths = [len(row) for row in _each_row(cached, feature, rows)]
                put(f"{feature}.length", np.array(lengths))
                shape = (max(lengths), *shape[1:])
            header = {
                "descr": first.dtype.str,
                "fortran_order": False,
                "shape": (len(rows), *shape),
            }
            row_bytes = math.prod(shape) * first.itemsize
            with archive.open(f"{feature}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                for row in _each_row(cached, feature, rows):
                    member.write(row.tobytes().ljust(row_bytes, b"\0"))


def _each_row(cached: Extraction, feature: Feature, rows: Sequence[int]) -> Iterator[NDArray[Any]]:
    for start in range(0, len(rows), PIECE):
        yield from cached.read(feature, rows[start : start + PIECE])
