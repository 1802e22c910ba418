"""Presenting imported features as stages, whose rows are looked up and never computed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from memefuse.cache import StageStore
from memefuse.cache.imports import ImportStore, current_parts, import_names
from memefuse.features import Extractor
from memefuse.features.imported_vectors import ImportedVectors
from memefuse.features.regions import Imported
from memefuse.pipeline.recipes import Recipe, StageRecipe

KIND = "imported-vectors"


def with_imports(recipe: Recipe, root: Path) -> Recipe:
    """The recipe with a stage for each import in the cache at `root`, unless its name is taken."""
    added = {
        name: StageRecipe(KIND, ImportedVectors(model=name), (), Path())
        for name in import_names(root)
        if name not in recipe.stages
    }
    return replace(recipe, stages=recipe.stages | added)


def pin_import(name: str, recipe: StageRecipe, root: Path) -> StageRecipe:
    """Pin an import's stage to its current parts, unless a saved run has already pinned it."""
    if not isinstance(extractor := recipe.extractor, ImportedVectors):
        return recipe
    model = extractor.model or name
    parts = extractor.parts or current_parts(root, model)
    return replace(recipe, extractor=ImportedVectors(model=model, parts=parts))


def open_store(
    root: Path, folder: str, identity: Mapping[str, Any], extractor: Extractor
) -> StageStore:
    """Open a stage's store. Imported vectors have a folder for each part."""
    if isinstance(extractor, ImportedVectors):
        return ImportStore(root, folder, identity, extractor.model, extractor.parts or [])
    return StageStore(root, folder, identity)


def describe_absence(extractor: Extractor, store: StageStore) -> str | None:
    """Why an import has no rows at all. None if it has some, or if the stage is no import."""
    if isinstance(extractor, ImportedVectors) and extractor.parts:
        if store.shards:
            return None
        return (
            f"the values that were imported as {extractor.model!r} for this run are not in the "
            "cache, and no others may stand in. Copy the cache that has them, or import the same "
            "file for the same dataset again."
        )
    if isinstance(extractor, Imported | ImportedVectors) and not store.folder.exists():
        return (
            f"the cache holds no import named {extractor.model!r}. "
            "Run `memefuse cache import DATA FILES` first."
        )
    return None


def describe_missing_row(extractor: Extractor, store: StageStore) -> str | None:
    """Why a meme has no row of an import. None if the stage is no import."""
    if not isinstance(extractor, ImportedVectors):
        return "no regions were imported for it" if isinstance(extractor, Imported) else None
    reason = f"no row was imported as {extractor.model!r} for its id, picture and text"
    if cast(ImportStore, store).is_replaced:
        return (
            f"{reason}, among the run's values. That name now stands for others. Train again, or "
            "import the run's own file again and then this meme's row"
        )
    return f"{reason}. Add one with `memefuse cache import DATA FILE --name {extractor.model}`"
