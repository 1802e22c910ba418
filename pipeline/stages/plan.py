"""Planning which stages a run needs, in dependency order, and checking them before work starts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from memefuse.cache.imports import current_parts, import_names
from memefuse.features import ModelError
from memefuse.features.imported import ImportedVectors
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import Feature, Recipe, StageRecipe, read_recipe
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.ocr import OcrChoice
from memefuse.pipeline.stages.stage import Stage, Upstream, open_stage

log = logging.getLogger(__name__)

IMPORTED_VECTORS = "imported-vectors"


class _MissingModality(Exception):
    def __init__(self, stage: str, part: str) -> None:
        self.stage, self.part = stage, part


class _IncompatibleSource(InputError):
    """A stage cannot read what the stages before it give."""


@dataclass
class Plan:
    """The stages that give some features. `run` takes memes through them."""

    features: list[Feature] = field(default_factory=list)
    stages: dict[str, Stage] = field(default_factory=dict)  # In dependency order.
    columns: dict[str, set[str]] = field(default_factory=dict)  # The columns needed, by stage.
    # If set, a stage that cannot run is marked unavailable with its dependents, and does not raise.
    keep_going: bool = False
    unavailable: dict[str, str] = field(default_factory=dict)  # Why, by stage.
    raw_text: bool = False  # Whether a head reads the text itself.
    one_view: bool = False  # Whether each meme's first view will do.
    ocr: OcrChoice | None = None  # It supplies the texts that memes lack.

    @property
    def reads_text(self) -> bool:
        return self.raw_text or self.reads("text")

    def reads(self, part: str) -> bool:
        """Whether a stage reads the meme's own "image", or its own "text"."""
        return any(stage.extractor.reads_own(part) for stage in self.stages.values())

    def sequences(self, name: str) -> list[str]:
        return [c for c in self.stages[name].extractor.sequences if c in self.columns[name]]

    def models_after(self, name: str) -> set[str]:
        later = [*self.stages][[*self.stages].index(name) + 1 :]
        return {key for each in later for key in self.stages[each].models(self.sequences(each))}

    def add(self, stage: Stage, column: str) -> None:
        for source in stage.sources.values():
            self.add(*source)
        self.stages.setdefault(stage.name, stage)
        self.columns.setdefault(stage.name, set()).add(column)


def recipe_for(options: Options) -> Recipe:
    """The options' recipe, with their OCR engine and a stage for each of the cache's imports."""
    recipe = read_recipe(options.recipe, options.detector)
    imports = {
        name: StageRecipe(IMPORTED_VECTORS, ImportedVectors(model=name), (), Path())
        for name in import_names(cache_root(options.cache))
        if name not in recipe.stages
    }
    recipe = replace(recipe, stages=recipe.stages | imports)
    return recipe if options.ocr is None else recipe.with_ocr(options.ocr)


def has_modality(dataset: Dataset, recipe: Recipe, part: str) -> bool:
    """Whether any meme has the part, "image" or "text". Text that OCR can read counts."""
    return dataset.has(part) or (part == "text" and bool(recipe.ocr) and dataset.has("image"))


def make_plan(
    dataset: Dataset | None,
    recipe: Recipe,
    names: Sequence[str] | None,
    root: Path,
    precision: str,
    details: bool = False,
    keep_going: bool = False,
    raw_text: bool = False,
    one_view: bool = False,
) -> Plan:
    """Plan the named features, or else those of the recipe's that suit this dataset.

    With `keep_going`, an unavailable feature is recorded and does not raise. With `raw_text`, a
    head reads the text itself, so only named features are planned. With no dataset, the plan is for
    memes that have a picture and a text.
    """
    opened: dict[str, Stage] = {}
    ocr = OcrChoice(recipe.ocr, root, recipe.keeps_earlier_ocr) if recipe.ocr else None

    def open_with_sources(name: str, readers: tuple[str, ...]) -> Stage:
        if name in readers:
            raise _IncompatibleSource(
                f"stage {name} reads itself: {' <- '.join((*readers, name))}."
            )
        # If named, OCR reads every picture.
        if name == OCR and ocr and dataset and dataset.has("image"):
            return ocr.open(HashedMemes.of_dataset(dataset, root))
        if name not in opened:
            extractor = recipe.stages[name].extractor
            wanted = _select_sources(recipe, name)
            for part in extractor.reads:
                if part not in wanted and dataset and not has_modality(dataset, recipe, part):
                    raise _MissingModality(name, part)
            sources = {
                part: Upstream(open_with_sources(feature.stage, (*readers, name)), feature.column)
                for part, feature in wanted.items()
            }
            stage = open_stage(name, recipe.stages[name], root, precision, sources)
            _check_sources(stage)
            if stage.signature["weights"] != f"import:{name}" and current_parts(root, name):
                log.warning(
                    "%s: this is the recipe's stage, and not the import of that name. "
                    "To use the import, give it another --name.",
                    name,
                )
            opened[name] = stage
        return opened[name]

    plan = Plan(keep_going=keep_going, raw_text=raw_text, one_view=one_view, ocr=ocr)
    place = dataset.path if dataset else "the input"
    skipped = {}
    for feature in recipe.select(names or ([] if raw_text else recipe.features), details):
        try:
            plan.add(open_with_sources(feature.stage, ()), feature.column)
            plan.features.append(feature)
        except _MissingModality as lack:
            if keep_going:
                plan.unavailable[feature.stage] = f"the dataset has no {lack.part}"
                continue
            if names:
                flags = "--image-column or --images" if lack.part == "image" else "--text-column"
                raise InputError(
                    f"stage {lack.stage} reads each meme's {lack.part}, and {place} has "
                    f"none. Choose another stage, or point to it with {flags}."
                ) from None
            skipped[feature.stage] = (logging.INFO, f"the dataset has no {lack.part}")
        except ModelError as error:
            if not keep_going:
                raise
            plan.unavailable[feature.stage] = str(error)
        except _IncompatibleSource as error:
            if keep_going:
                plan.unavailable[feature.stage] = str(error)
                continue
            if names or not recipe.features_built_in:
                raise
            skipped[feature.stage] = (logging.WARNING, str(error))
    for name, (level, reason) in skipped.items():
        log.log(level, "%s: skipped, since %s", name, reason)
    for name, columns in plan.columns.items():
        columns.update(recipe.stages[name].store)
    if not (plan.features or keep_going or raw_text):
        raise InputError(f"{place} has nothing that the recipe's stages read. Name others.")
    return plan


def _select_sources(recipe: Recipe, name: str) -> dict[str, Feature]:
    selected = {}
    for part, source in recipe.stages[name].extractor.sources().items():
        try:
            [selected[part]] = recipe.select([source])
        except InputError as error:
            raise _IncompatibleSource(
                f"stage {name} reads {source}, and there is a fault: {error}"
            ) from None
    return selected


def _check_sources(stage: Stage) -> None:
    if stage.weights_absent:  # It computes nothing now, and was checked when it did.
        return
    try:
        stage.extractor.check_sources(stage.source_signatures)
    except ModelError as error:
        raise _IncompatibleSource(f"stage {stage.name}: {error}") from error
    if warning := stage.extractor.warning_for_sources(stage.source_signatures):
        log.warning("%s: %s", stage.name, warning)
