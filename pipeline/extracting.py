"""`extract`: filling the cache beforehand with all that training on a dataset will read."""

from collections.abc import Sequence

from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.damage import warn_of_placeholders
from memefuse.pipeline.errors import as_input_errors
from memefuse.pipeline.evaluation.splits import find_roles
from memefuse.pipeline.matching import find_families
from memefuse.pipeline.options import Options, cache_root, shard_rows
from memefuse.pipeline.stages.extraction import StageResult
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.posts import with_posts


@as_input_errors()
def extract(
    dataset: Dataset,
    features: Sequence[str] | None = None,
    *,
    options: Options | None = None,
    retry_failed: bool = False,
    shard: tuple[int, int] | None = None,
) -> dict[str, StageResult]:
    """Compute a dataset's features and store them in the cache. Cached rows are skipped.

    A meme that fails is reported in the result, and the others go on. For labelled memes, it also
    finds the pictures' copies, by which `train` groups them.

    Args:
        dataset: The memes.
        features: The features to extract, each as STAGE or STAGE.COLUMN. The stages that they
            depend on run too. By default, the recipe's features.
        options: The cache, the recipe, the device and the workers.
        retry_failed: Try again on the memes whose failure the cache has recorded, such as pictures
            that did not decode.
        shard: Divide the memes into N parts and do only part I, as in a job array. I may count from
            0 or from 1. By default, all of them.

    Returns:
        The counts, failures and timings of each stage, by its name. This includes `ocr` if it
        supplied texts. Empty if the shard has no memes.

    Raises:
        InputError: If a stage is unknown, its model is unavailable, or it fails on every meme.
    """
    options = options or Options()
    recipe = recipe_for(options)
    dataset = with_posts(dataset, recipe, features, options)
    if shard:
        dataset = dataset.with_memes(dataset.memes[shard_rows(shard)])
        if not dataset.memes:
            return {}

    hashed = HashedMemes.of_dataset(dataset, cache_root(options.cache))
    done = fill_cache(
        dataset, recipe, features, options, hashed, verify=False, retry_failed=retry_failed
    )
    if any(stage.extractor.reads_own("image") for stage in done.stages.values()):
        warn_of_placeholders(dataset.memes, hashed.fingerprints)
    if not shard:
        _prepare_groups(dataset, hashed, options)
    return done.results


def _prepare_groups(dataset: Dataset, hashed: HashedMemes, options: Options) -> None:
    """Find the families that training on a labelled dataset will need, for the cache to keep."""
    roles, memes = find_roles(dataset, None, None), dataset.memes
    if any(meme.label is not None and meme.split == roles.get("train") for meme in memes):
        pairs = zip(hashed.pictures, memes, strict=True)
        used = [(picture, meme) for picture, meme in pairs if meme.split in roles.values()]
        find_families(used, roles.get("test"), options, dataset.path)
