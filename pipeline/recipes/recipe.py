"""Reading, extending and validating a recipe."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from memefuse.classifiers import Head
from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.statistics import METRICS
from memefuse.features import DETECTORS, OCR_ENGINES, Extractor
from memefuse.features.ocr.engines import RapidOcr
from memefuse.features.regions.base import Detector
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.options import split_names
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes.plugins import (
    blank_head,
    build_head,
    error_context,
    find_extractor,
    head_name,
)

FORMAT = 1
REGIONS = "regions"  # The stage that `--detector` sets.
OCR = "ocr"  # The stage that supplies absent text, and that `--ocr` sets.
NO_OCR = "none"
BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
# A stage's name goes into folder names, and before the dot of STAGE.COLUMN.
STAGE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


class Feature(NamedTuple):
    """One column of one stage."""

    stage: str
    column: str

    def __str__(self) -> str:
        return f"{self.stage}.{self.column}"


@dataclass(frozen=True)
class StageRecipe:
    kind: str
    extractor: Extractor
    store: tuple[str, ...]  # Sequence columns to cache even when no feature asks for them.
    base: Path  # The folder that a relative `model` path starts from.
    # The same for other path settings, which a parent recipe in another folder may have set.
    other_bases: dict[str, Path] = field(default_factory=dict)
    source_digest: str | None = None  # Of the extractor's code, if it is not built in.

    def find(self, setting: str) -> Path:
        """A setting's value as a path."""
        return self.other_bases.get(setting, self.base) / expand(getattr(self.extractor, setting))


class Variant(BaseModel):
    """One row of an ablation."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    features: list[str] | None = None  # By default the recipe's, or none for a head of text.
    head: str = "mlp"
    fusion: str | None = None
    settings: dict[str, Any] = {}  # The head's, in place of the recipe's.


@dataclass(frozen=True)
class Recipe:
    features: list[str]
    stages: dict[str, StageRecipe]
    heads: dict[str, dict[str, Any]]
    # Whether `features` is a built-in recipe's list, which may not suit a user's replaced stages.
    features_built_in: bool = False
    variants: dict[str, Variant] = field(default_factory=dict)  # The first is the baseline.
    metric: str = "auroc"
    note: str | None = None  # What a report should say of these variants.
    # The built-in recipe that it is or extends, to detect overrides.
    origin: "Recipe | None" = None
    default_head: str = "mlp"  # What `train` uses where none is named.
    # Whether OCR texts cached by an earlier default engine may be used.
    keeps_earlier_ocr: bool = True

    @property
    def ocr(self) -> StageRecipe | None:
        stage = self.stages.get(OCR)
        return stage if stage and stage.kind in OCR_ENGINES else None

    @property
    def sets_ocr(self) -> bool:
        """Whether the user chose the OCR engine."""
        return self.ocr is not None and not (self.origin and self.ocr is self.origin.ocr)

    def select(self, names: Iterable[str], details: bool = False) -> list[Feature]:
        """The features that names select: STAGE.COLUMN, or STAGE for all its vector columns.

        STAGE selects all its outputs if it has no vectors, or with `details`.
        """
        selected = []
        for name in split_names(names):
            stage, _, column = name.partition(".")
            if stage not in self.stages:
                raise InputError(f"no stage {stage!r}. The recipe has {', '.join(self.stages)}.")
            extractor = self.stages[stage].extractor
            columns = dict.fromkeys((*extractor.outputs, *extractor.sequences))
            if column and column not in columns:
                raise InputError(f"stage {stage} gives no {column!r}, only {listing(columns)}.")
            whole = extractor.outputs if details or not extractor.vectors else extractor.vectors
            selected += [Feature(stage, c) for c in ([column] if column else whole)]
        return list(dict.fromkeys(selected))

    def stage_of(self, name: str, *kinds: type[Extractor], asker: str) -> StageRecipe:
        """The stage `name`, whose extractor must be one of `kinds`. `asker` is for the message."""
        fitting = {n: each for n, each in self.stages.items() if isinstance(each.extractor, kinds)}
        if name not in fitting:
            raise InputError(
                f"{asker}: the recipe has no suitable stage {name!r}. Add one, or choose from "
                f"{listing(fitting, 20)}."
            )
        return fitting[name]

    def local_paths(self) -> Iterator[str | Path]:
        """Yield the path of each local model, both as resolved and as the recipe writes it."""
        for stage in self.stages.values():
            for setting in {*stage.extractor.weight_settings} - {"revision"}:
                if written := getattr(stage.extractor, setting):
                    yield (found := stage.find(setting))
                    if found.exists() or not HUB_NAME.fullmatch(written):
                        yield written

    def with_detector(self, choice: str) -> "Recipe":
        """This recipe with `regions` from the detector KIND, or KIND:MODEL."""
        kind, _, model = choice.partition(":")
        if kind not in DETECTORS:
            raise InputError(f"no detector {kind!r}. Choose from {listing(DETECTORS)}.")
        table: dict[str, Any] = {"extractor": kind, **({"model": model} if model else {})}
        parent = self.stages.get(REGIONS)
        if parent is None or parent.kind != kind:
            # The picture and the limits carry over. The rest is the default's, which is pinned.
            if parent and issubclass(DETECTORS[kind], Detector):
                table |= parent.extractor.model_dump(include={"picture", "max_boxes", "min_score"})
            parent = read_recipe("default").stages[REGIONS]
        with error_context("--detector"):
            regions = _make_stage(REGIONS, table, parent, Path.cwd())
        return replace(self, stages={**self.stages, REGIONS: regions})

    def with_ocr(self, choice: str) -> "Recipe":
        """This recipe with `ocr` by the engine KIND or KIND:MODEL, or with none."""
        others = {name: stage for name, stage in self.stages.items() if stage is not self.ocr}
        if choice == NO_OCR:
            return replace(self, stages=others)
        kind, _, model = choice.partition(":")
        if kind not in OCR_ENGINES:
            raise InputError(f"no OCR {kind!r}. Choose from {listing([*OCR_ENGINES, NO_OCR])}.")
        table = {"extractor": kind, **({"model": model} if model else {})}
        table |= self.ocr.extractor.model_dump(include={"size"}) if self.ocr else {}
        with error_context("--ocr"):
            engine = _make_stage(OCR, table, self.ocr, Path())
        return replace(self, stages={OCR: engine, **others}, keeps_earlier_ocr=False)

    def head(self, name: str, *overrides: Mapping[str, object], **settings: object) -> Head:
        """A new head with the recipe's settings, and overrides that are not None. The last wins."""
        given = {k: v for each in (*overrides, settings) for k, v in each.items() if v is not None}
        name = head_name(name, given.get("fusion"))
        return build_head(name, {**self.heads.get(name, {}), **given})


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: int = FORMAT
    extends: str | None = None
    features: list[str] | None = None
    head: str | None = None
    stages: dict[str, dict[str, Any]] = {}
    heads: dict[str, dict[str, Any]] = {}
    variants: dict[str, Variant] = {}
    metric: str | None = None
    note: str | None = None


def read_recipe(name: str | Path, detector: str | None = None) -> Recipe:
    """Read a built-in recipe by its name, or a file."""
    recipe = _read(_find(name, Path()), ())
    return recipe if detector is None else recipe.with_detector(detector)


def _find(name: str | Path, base: Path) -> Path:
    path = BUILT_IN.get(str(name)) or base / expand(name)
    if not path.is_file():
        raise InputError(
            f"no recipe {str(name)!r}. Give a TOML file or one of: {listing(BUILT_IN)}."
        )
    return path.resolve()


def _read(path: Path, children: tuple[Path, ...]) -> Recipe:
    if path in children:
        raise InputError("the recipe extends itself.")
    with error_context(str(path)):
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(version := content.get("format"), int) and version > FORMAT:
            raise InputError(f"recipe format {version} needs a newer memefuse.")
        file = _File(**content)
        parent = Recipe([], {}, {})
        if file.extends is not None:
            parent = _read(_find(file.extends, path.parent), (*children, path))
        stages, heads = dict(parent.stages), dict(parent.heads)
        for name, table in file.stages.items():
            with error_context(f"[stages.{name}]"):
                stages[name] = _make_stage(name, table, stages.get(name), path.parent)
        for name, table in file.heads.items():
            name = head_name(name, base=path.parent)
            heads[name] = {**heads.get(name, {}), **table}
            build_head(name, heads[name])
        variants = {
            name: variant.model_copy(update={"head": head_name(variant.head, base=path.parent)})
            for name, variant in file.variants.items()
        }
        if default_head := file.head and head_name(file.head, base=path.parent):
            blank_head(default_head)
        is_built_in = path.parent == Path(__file__).parent.resolve()
        built_in = is_built_in if file.features else parent.features_built_in
        every = [name for name, stage in stages.items() if stage.kind not in OCR_ENGINES]
        features = file.features or parent.features or every
        if built_in and not is_built_in:
            features = [name for name in features if not _is_shadowed(name, stages, parent)]
        recipe = Recipe(
            features,
            stages,
            heads,
            features_built_in=built_in,
            variants=variants or parent.variants,  # They form a set, so they are never mixed.
            metric=check_metric(file.metric or parent.metric),
            note=file.note or (None if file.variants else parent.note),
            default_head=default_head or parent.default_head,
        )
        if not recipe.select(features):
            raise InputError('the recipe has no stages. Add some, or `extends = "default"`.')
        for name, variant in variants.items():
            with error_context(f"variant {name!r}"):
                recipe.select(n for n in variant.features or () if n != RAW_TEXT)
                recipe.head(variant.head, variant.settings, {"fusion": variant.fusion})
    return replace(recipe, origin=recipe if is_built_in else parent.origin)


def check_metric(name: str) -> str:
    if name not in METRICS:
        raise InputError(f"no metric {name!r}. Choose from {listing(METRICS)}.")
    return name


def _is_shadowed(feature: str, stages: Mapping[str, StageRecipe], parent: Recipe) -> bool:
    """Whether the user has given a built-in sentiment stage's name to a stage of another kind."""
    name = feature.partition(".")[0]
    was, now = parent.stages[name].extractor.vectors, stages[name].extractor.vectors
    return name.endswith("sentiment") and was != now


def _make_stage(
    name: str, table: Mapping[str, Any], parent: StageRecipe | None, base: Path
) -> StageRecipe:
    if not STAGE_NAME.fullmatch(name):
        raise InputError("a stage's name may hold only letters, digits, - and _.")
    settings = dict(table)
    if name == OCR and settings.get("model") == RapidOcr().model:  # It was once the default's.
        settings.setdefault("extractor", "rapidocr")
    if parent and "extractor" not in settings:
        kind, extractor, digest = parent.kind, type(parent.extractor), parent.source_digest
    else:
        kind, extractor, digest = find_extractor(str(settings.pop("extractor", "")), base)
    bases = dict.fromkeys(extractor.weight_settings, base)
    if parent and (parent.kind, parent.source_digest) == (kind, digest):
        inherited = {**parent.extractor.model_dump(), "store": list(parent.store)}
        if settings.get("model", parent.extractor.model) != parent.extractor.model:
            # The inherited revision and weights belong to the parent's model.
            its_own = {*bases, *parent.extractor.model_facts}
            inherited = {key: value for key, value in inherited.items() if key not in its_own}
        for key in bases.keys() - settings.keys():
            bases[key] = parent.other_bases.get(key, parent.base)
        settings = inherited | settings
    store, sequences = settings.pop("store", []), extractor.sequences
    if not isinstance(store, list) or any(column not in sequences for column in store):
        raise InputError(f"`store` must be a list of columns out of {list(sequences)}.")
    model_base = bases.pop("model", base)
    return StageRecipe(kind, extractor(**settings), tuple(store), model_base, bases, digest)
