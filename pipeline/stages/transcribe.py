"""`transcribe`: writes a dataset with OCR's texts as a CSV manifest that users can correct."""

import logging
from dataclasses import replace
from pathlib import Path

from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.dataset import given_text
from memefuse.pipeline.data.writer import write_manifest
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.stages.cached import run_cached
from memefuse.pipeline.stages.distribute import open_compute
from memefuse.pipeline.stages.fill import warnings_of
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.plan import make_plan, recipe_for
from memefuse.pipeline.stages.posts import Posts

log = logging.getLogger(__name__)


@as_input_errors()
def transcribe(dataset: Dataset, out: str | Path, *, options: Options | None = None) -> int:
    """Write a dataset as a CSV manifest, with OCR's text for each meme that has none.

    The file can be corrected in a spreadsheet, and then read as a dataset. Texts that are
    posts go in the column `post`, and OCR reads their pictures.

    Args:
        dataset: The memes. Their labels, splits and other columns are written too.
        out: The `.csv` file to write. It must not exist yet. Pictures that lie in an archive or a
            table are written to a folder beside it.
        options: The cache, the recipe and the OCR engine.

    Returns:
        The number of memes whose text OCR read.

    Raises:
        InputError: If `out` exists or would become a second manifest of the dataset, or if OCR is
            turned off or unavailable.
    """
    options = options or Options()
    path = _check_out(expand(out).absolute(), dataset)
    recipe = replace(recipe_for(options), keeps_earlier_ocr=False)
    if not recipe.ocr:
        raise InputError("no OCR engine is chosen, so there is nothing to read. Give --ocr auto.")
    root = cache_root(options.cache)
    dataset = Posts(recipe.ocr, root, options).separate_all(dataset)
    plan = make_plan(dataset, recipe, None, root, options.precision, raw_text=True)
    with open_compute(options) as compute:
        done = run_cached(plan, HashedMemes.of_dataset(dataset, root), compute)
    for warning in warnings_of(done.ocr) if done.ocr else ():
        log.warning("ocr: %s", warning)
    # In the file, what OCR could make out of an unread picture would pass for all its words.
    done.texts = {row: text for row, text in done.texts.items() if row not in done.unread}
    read = done.with_texts(dataset)
    sources = [*map(_source_of_text, dataset.memes, read.memes)]
    write_manifest(read, sources, path)
    if empty := [meme.id for meme in read.memes if meme.text is None]:
        log.warning("memes whose words could not be read: %d (%s)", len(empty), listing(empty, 3))
    return len(done.texts)


def _source_of_text(given: Meme, read: Meme) -> str | None:
    if given_text(given) is not None:
        return "given"
    return None if read.text is None else "ocr"


def _check_out(path: Path, dataset: Dataset) -> Path:
    if path.suffix.lower() != ".csv":
        raise InputError(f"cannot write the texts to {path}. Give --out a file ending in .csv.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold corrections. Choose another --out.")
    require_folder(path.parent, "--out", writable=True)
    if path.parent.resolve().is_relative_to(dataset.path):
        tables = {meme.origin.table.path for meme in dataset.memes if meme.origin}
        if any(table.is_file() for table in tables):
            raise InputError(
                f"{path} would be read as one more manifest of {dataset.path}. "
                "Give --out a file outside that folder."
            )
        log.info("%s will list the memes of %s. Add a row for any new one.", path, dataset.path)
    return path
