"""Which variants an ablation compares: a recipe's, a grid, or each feature left out."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.fusion import FUSIONS
from memefuse.classifiers.kinds import setting_names
from memefuse.features import Extractor
from memefuse.pipeline.ablation.trials import MAJORITY, Trial
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.options import Options, cache_root, split_names
from memefuse.pipeline.recipes import Recipe, Variant
from memefuse.pipeline.recipes.plugins import blank_head, head_name, without_folder
from memefuse.pipeline.recipes.recipe import read_recipe
from memefuse.pipeline.stages.plan import has_modality, make_plan

log = logging.getLogger(__name__)

ALL = "all features"
ERASED = "image-erased"  # A baseline that has it is compared with it alone, and not with `image`.


@dataclass(frozen=True)
class Grid:
    """The arguments of `ablate` that choose its variants."""

    features: Sequence[Sequence[str]]
    fusions: Sequence[str]
    heads: Sequence[str]
    leave_one_out: bool
    settings: Mapping[str, object]
    axes: Mapping[str, Collection[object]]  # The settings to compare, with their values.
    baseline: str | None
    seed: int | None
    seeds: int | None

    def __post_init__(self) -> None:
        flags = {"seed": self.seed, "seeds": self.seeds}
        for name, values in self.axes.items():
            is_list = isinstance(values, Collection) and not isinstance(values, str | Mapping)
            if not (is_list and len(values)):
                raise InputError(f"`axes` needs a list of values for {name}, not {values!r}.")
            if name in self.settings:
                raise InputError(f"{name} is in both `settings` and `axes`. Give it in one.")
            if name == "fusion":
                raise InputError("--set fusion: to compare fusions, name them in --fusions.")
            if flags.get(name) is not None:
                raise InputError(f"--{name} would replace each value of --set {name}. Drop one.")

    def choose(
        self, dataset: Dataset, recipe: Recipe, options: Options
    ) -> tuple[dict[str, Trial], list[str], list[str], list[str]]:
        """A dataset's trials, the names of the unimodal ones, and notes and logged warnings."""
        # A wrong --seeds must stop the ablation, and not just fail each variant.
        recipe.head("mlp", {"fusion": "concat", "seed": self.seed, "seeds": self.seeds})
        is_given = self.features or self.fusions or self.heads or self.leave_one_out
        # The default variants are a survey, which nobody who tunes a setting wants multiplied.
        if self.axes and not is_given and recipe.variants == read_recipe("default").variants:
            return self._for_tuning(dataset, recipe).choose(dataset, recipe, options)
        chosen = {} if is_given else recipe.variants
        notes = [recipe.note] if chosen and recipe.note else []
        has_features = all(v.features for v in chosen.values()) if chosen else self.features
        defaults, warnings = (
            ([], []) if has_features else _default_features(dataset, recipe, options)
        )
        chosen = chosen or self._combine(recipe, defaults)
        _check_names([*self.settings, *self.axes], chosen.values())
        chosen = dict(pair for each in chosen.items() for pair in self._along_axes(*each, recipe))
        variants, modalities = _add_modalities(chosen, self.baseline, recipe, dataset)
        variants = _add_settings(variants, chosen, self.settings, recipe)
        if MAJORITY in variants:
            raise InputError(f"the variant {MAJORITY!r} is always there. Give yours another name.")
        if self.baseline not in (None, MAJORITY, *variants):
            names = listing(map(repr, variants), 40)
            raise InputError(f"--baseline: no variant {self.baseline!r}. Choose from {names}.")
        if added := [name for name in modalities if name not in chosen]:
            names = " and ".join(f"“{name}”" for name in added)
            model = variants[added[0]]
            values = (_label(n, value) for n, value in model.settings.items() if n in self.axes)
            head = ", ".join([without_folder(model.head), *values])
            notes.append(f"The head for {names} is {head}.")
        trials = {name: Trial(name, variant) for name, variant in variants.items()}
        for trial in trials.values():
            trial.prepare(dataset, recipe, options, defaults, seed=self.seed, seeds=self.seeds)
        return trials, modalities, notes, warnings

    def _for_tuning(self, dataset: Dataset, recipe: Recipe) -> "Grid":
        """The smallest grid for the settings: one feature set, and the first head that has each."""
        known = [recipe.default_head, *map(_head_of, recipe.variants.values())]
        heads = dict.fromkeys(
            next((head for head in known if name in _settings_of(head)), known[0])
            for name in (*self.axes, *self.settings)
        )
        parts = [part for part in ("image", "text") if has_modality(dataset, recipe, part)]
        features = [parts] if recipe.features_built_in else []
        log.info(
            "comparing the values in %s, on %s. --heads and --features choose others.",
            *(listing(heads), " + ".join(parts) if features else "the recipe's features"),
        )
        return replace(self, features=features, heads=[*heads])

    def _along_axes(
        self, name: str, variant: Variant, recipe: Recipe
    ) -> Collection[tuple[str, Variant]]:
        """A named variant for each combination of the axes that this one's head has."""
        head = _head_of(variant)
        known = _settings_of(head)
        if not (axes := {axis: values for axis, values in self.axes.items() if axis in known}):
            return [(name, variant)]
        fixed = {setting: value for setting, value in self.settings.items() if setting in known}
        found: dict[str, tuple[str, Variant]] = {}
        for values in product(*axes.values()):
            settings = variant.settings | dict(zip(axes, values, strict=True))
            # The head decides whether two values are one, such as 1 and 1.0.
            key = repr(recipe.head(head, settings | fixed).model_dump())
            title = ", ".join([name, *map(_label, axes, values)])
            found.setdefault(key, (title, variant.model_copy(update={"settings": settings})))
        return found.values()

    def _combine(self, recipe: Recipe, defaults: list[str]) -> dict[str, Variant]:
        """Every combination of features, fusions and heads. `defaults` is the recipe's set."""
        features, fusions, heads = self.features, self.fusions, self.heads
        for name in (name for name in fusions if name not in FUSIONS):
            raise InputError(f"no fusion {name!r}. Choose from {listing(FUSIONS)}.")
        kinds = {name: blank_head(name) for name in map(head_name, heads or ["mlp"])}
        labels = {name: without_folder(name) for name in kinds}
        if len({*labels.values()}) < len(labels):  # Some heads differ only in their folder.
            labels = {name: name for name in kinds}
        lists = [*map(_as_list, [features] if isinstance(features, str) else features)]
        for names in lists:
            recipe.select(name for name in names if name != RAW_TEXT)
        sets: dict[str, list[str] | None] = {" + ".join(names): names for names in lists}
        sets = sets or {ALL: None}
        if self.leave_one_out:
            whole = lists[0] if lists else defaults
            if len(lists) > 1 or len(whole) < 2:
                raise InputError(
                    "--leave-one-out needs one list of --features, with two or more in it."
                )
            sets = {ALL: whole, **{f"without {f}": [n for n in whole if n != f] for f in whole}}
        grid = {}
        joins: list[str | None] = [*fusions] if fusions else [None]
        for (title, chosen), head, fusion in product(sets.items(), kinds, joins):
            if not kinds[head].needs.features:  # It is one variant, however large the grid.
                chosen, fusion = None, None
            title = RAW_TEXT if chosen is None and kinds[head].needs.text else title
            name = ", ".join(filter(None, [title, fusion, labels[head] if heads else None]))
            grid[name] = Variant(features=chosen, head=head, fusion=fusion)
        return grid


def _default_features(
    dataset: Dataset, recipe: Recipe, options: Options
) -> tuple[list[str], list[str]]:
    """The recipe's features that `train` would choose for this dataset, and why others are not."""
    root = cache_root(options.cache)
    plan = make_plan(dataset, recipe, recipe.features, root, options.precision, keep_going=True)
    warnings = [f"{n}: left out of the recipe's features: {r}" for n, r in plan.unavailable.items()]
    for warning in warnings:
        log.warning("%s", warning)
    suited = [name for name in recipe.features if name.partition(".")[0] not in plan.unavailable]
    return suited or recipe.features, warnings


def _add_modalities(
    variants: dict[str, Variant], baseline: str | None, recipe: Recipe, dataset: Dataset
) -> tuple[dict[str, Variant], list[str]]:
    """The variants plus an image-only and a text-only one, and the names of those two.

    They differ from the baseline in their features alone. If its head cannot learn from one vector,
    they take after the first variant whose head can.
    """
    ordered = sorted(variants.items(), key=lambda pair: pair[0] != baseline)
    model = next((variant for _, variant in ordered if _takes_a_vector(variant)), Variant())
    stages = {name.partition(".")[0] for name in model.features or recipe.features}
    variants, names = dict(variants), []
    for part in (part for part in ("image", "text") if has_modality(dataset, recipe, part)):
        readers = [n for n, stage in recipe.stages.items() if _reads_only(stage.extractor, part)]
        if readers:
            is_erased = part == "image" and ERASED in stages
            features = [ERASED if is_erased else part if part in readers else readers[0]]
            name = f"{ERASED if is_erased else part} alone"
            forms = [
                model.model_copy(update={"features": features, "fusion": fusion})
                for fusion in (None, "concat")
            ]
            names.append(next((n for n, v in variants.items() if v in forms), name))
            variants.setdefault(names[-1], forms[1])
    return variants, names


def _add_settings(
    variants: dict[str, Variant],
    chosen: Collection[str],
    settings: Mapping[str, object],
    recipe: Recipe,
) -> dict[str, Variant]:
    """Give each setting to the variants whose heads have it.

    A variant that the user has not `chosen` gets a setting only if a chosen variant with the same
    head does. So a setting meant for another head leaves the baselines unchanged.
    """
    heads = {name: _head_of(variant) for name, variant in variants.items()}
    taken = {
        head: {name: settings[name] for name in settings if name in known}
        for head in {heads[name] for name in chosen}
        for known in [_settings_of(head)]
    }
    changed = dict(variants)
    for name, variant in variants.items():
        if own := taken.get(heads[name]):
            changed[name] = variant.model_copy(update={"settings": variant.settings | own})
            recipe.head(heads[name], changed[name].settings)  # A wrong value stops them all.
    return changed


def _check_names(settings: Sequence[str], variants: Collection[Variant]) -> None:
    """Refuse a setting that no variant's head has."""
    known = {head: _settings_of(head) for head in sorted({*map(_head_of, variants)})}
    for name in settings:
        if not any(name in own for own in known.values()):
            lists = " ".join(f"{head} has {', '.join(own)}." for head, own in known.items())
            raise InputError(f"--set {name}: no such setting in {listing(known)}. {lists}")


def _head_of(variant: Variant) -> str:
    return head_name(variant.head, variant.fusion)


def _settings_of(head: str) -> list[str]:
    return setting_names(blank_head(head))


def _label(setting: str, value: object) -> str:
    """A setting as `--set` takes it."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
    return f"{setting}={value if isinstance(value, str) else text}"


def _takes_a_vector(variant: Variant) -> bool:
    try:
        head = blank_head(_head_of(variant))
    except InputError:  # The variant itself will be listed as not run, with this reason.
        return False
    return "concat" in head.fusions and not (head.needs.text or head.needs.sequences)


def _reads_only(extractor: Extractor, part: str) -> bool:
    return extractor.reads == (part,) and bool(extractor.vectors) and not extractor.sources()


def _as_list(names: Sequence[str]) -> list[str]:
    if not (found := [part.strip() for part in split_names(names) if part.strip()]):
        raise InputError("--features is empty. Give names separated by commas.")
    return found
