"""Which variants an ablation compares: a recipe's, a grid, or each feature left out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from memefuse.classifiers import Head
from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.fusion import FUSIONS
from memefuse.classifiers.kinds import setting_names
from memefuse.features import Extractor
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.options import split_names
from memefuse.pipeline.recipes import Recipe, Variant
from memefuse.pipeline.recipes.lookup import blank_head, head_name
from memefuse.pipeline.recipes.plugins import without_folder
from memefuse.pipeline.stages.plan import has_modality

MAJORITY = "majority class"
ALL = "all features"


def make_grid(
    recipe: Recipe,
    defaults: list[str],
    features: Sequence[Sequence[str]] | None,
    fusions: Sequence[str] | None,
    heads: Sequence[str] | None,
    leave_one_out: bool,
) -> dict[str, Variant]:
    """Every combination of features, fusions and heads. `defaults` is the recipe's feature set."""
    for name in (name for name in fusions or () if name not in FUSIONS):
        raise InputError(f"no fusion {name!r}. Choose from {listing(FUSIONS)}.")
    kinds = {name: blank_head(name) for name in map(head_name, heads or ["mlp"])}
    labels = {name: without_folder(name) for name in kinds}
    if len({*labels.values()}) < len(labels):  # Some heads differ only in their folder.
        labels = {name: name for name in kinds}
    lists = [
        _as_list(each) for each in ([features] if isinstance(features, str) else features or ())
    ]
    for names in lists:
        recipe.select(name for name in names if name != RAW_TEXT)
    sets: dict[str, list[str] | None] = {" + ".join(names): names for names in lists}
    sets = sets or {ALL: None}
    if leave_one_out:
        whole = lists[0] if lists else defaults
        if len(lists) > 1 or len(whole) < 2:
            raise InputError(
                "--leave-one-out needs one list of --features, with two or more in it."
            )
        sets = {ALL: whole, **{f"without {f}": [n for n in whole if n != f] for f in whole}}
    grid = {}
    joins: list[str | None] = [*fusions] if fusions else [None]
    for (title, chosen), head, fusion in product(sets.items(), kinds, joins):
        if not kinds[head].reads_features:  # It is one variant, however large the grid.
            chosen, fusion = None, None
        title = RAW_TEXT if chosen is None and kinds[head].reads_text else title
        name = ", ".join(filter(None, [title, fusion, labels[head] if heads else None]))
        grid[name] = Variant(features=chosen, head=head, fusion=fusion)
    return grid


def add_modalities(
    variants: dict[str, Variant], baseline: str | None, recipe: Recipe, dataset: Dataset
) -> tuple[dict[str, Variant], list[str]]:
    """The variants plus an image-only and a text-only one, and the names of those two.

    They differ from the baseline in their features alone. If its head cannot learn from one vector,
    they take after the first variant whose head can.
    """
    ordered = sorted(variants.items(), key=lambda pair: pair[0] != baseline)
    model = next((variant for _, variant in ordered if _takes_a_vector(variant)), Variant())
    variants, names = dict(variants), []
    for part in (part for part in ("image", "text") if has_modality(dataset, recipe, part)):
        readers = [n for n, stage in recipe.stages.items() if _reads_only(stage.extractor, part)]
        if readers:
            features = [part if part in readers else readers[0]]
            forms = [
                model.model_copy(update={"features": features, "fusion": fusion})
                for fusion in (None, "concat")
            ]
            names.append(next((n for n, v in variants.items() if v in forms), f"{part} alone"))
            variants.setdefault(names[-1], forms[1])
    return variants, names


def add_settings(
    variants: dict[str, Variant],
    chosen: Collection[str],
    settings: Mapping[str, object],
    recipe: Recipe,
) -> dict[str, Variant]:
    """Give each setting to the variants whose heads have it.

    A variant that the user has not `chosen` gets a setting only if a chosen variant with the same
    head does. So a setting meant for another head leaves the baselines unchanged.
    """
    heads = {name: head_name(variant.head, variant.fusion) for name, variant in variants.items()}
    taken = {
        head: {name: settings[name] for name in settings if name in known}
        for head in {heads[name] for name in chosen}
        for known in [setting_names(blank_head(head))]
    }
    for name in settings:
        if not any(name in each for each in taken.values()):
            raise InputError(f"--set {name}: no such setting in {listing(sorted(taken))}.")
    changed = dict(variants)
    for name, variant in variants.items():
        if own := taken.get(heads[name]):
            changed[name] = variant.model_copy(update={"settings": variant.settings | own})
            recipe.head_with(heads[name], changed[name].settings)  # A wrong value stops them all.
    return changed


def make_head(recipe: Recipe, variant: Variant, seed: int | None, seeds: int | None) -> Head:
    """Build a variant's head. Flags override its settings, which override the recipe's."""
    flags = {"fusion": variant.fusion, "seed": seed, "seeds": seeds}
    return recipe.head_with(variant.head, variant.settings, flags)


def find_swaps(recipe: Recipe, variant: Variant, head: Head, names: Sequence[str]) -> Iterator[str]:
    """Describe each model that the variant uses in place of the built-in recipe's."""
    if (origin := recipe.origin) is None:
        return
    features = [str(feature) for feature in recipe.select(names)]
    named = used = head.backbones(features)
    if not head.source_digest:  # A built-in recipe says nothing of a user's head.
        named = make_head(origin, variant, None, None).backbones(features)
    yield from (f"{r}: {used[r]} in place of {named[r]}" for r in used if used[r] != named[r])
    waiting = [feature.partition(".")[0] for feature in features]
    for stage in waiting:  # The list grows as each stage's own sources are added.
        sources = (
            source.partition(".")[0] for source in recipe.stages[stage].extractor.sources().values()
        )
        waiting += [source for source in dict.fromkeys(sources) if source not in waiting]
    for stage in dict.fromkeys([*used.values(), *waiting]):
        if stage in origin.stages:
            now, was = (_model(each.stages[stage].extractor) for each in (recipe, origin))
            if now != was:
                yield f"{stage}: {now} in place of {was}"


def _model(extractor: Extractor) -> str:
    settings = extractor.model_dump(include={*extractor.weight_settings}, exclude_none=True)
    if revision := settings.pop("revision", None):
        settings["model"] += f"@{revision[:8]}"
    return " with ".join(settings.values())


def _takes_a_vector(variant: Variant) -> bool:
    try:
        head = blank_head(head_name(variant.head, variant.fusion))
    except InputError:  # The variant itself will be listed as not run, with this reason.
        return False
    return "concat" in head.fusions and not (head.reads_text or head.reads_sequences)


def _reads_only(extractor: Extractor, part: str) -> bool:
    return extractor.reads == (part,) and bool(extractor.vectors) and not extractor.sources()


def _as_list(names: Sequence[str]) -> list[str]:
    if not (found := [part.strip() for part in split_names(names) if part.strip()]):
        raise InputError("--features is empty. Give names separated by commas.")
    return found
