"""A head's inputs: choosing its features, reading them as blocks, and loading its backbones."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.classifiers import Block, Head, Inputs, Sequences, Texts, Vectors, take
from memefuse.classifiers.base import FineTuningContext
from memefuse.classifiers.blocks import CAPTION, RAW_TEXT, Integers, Labels
from memefuse.classifiers.head import used_backbones
from memefuse.classifiers.projection import Modalities
from memefuse.classifiers.views import Views
from memefuse.features import ModelError
from memefuse.features.formulas import Formula
from memefuse.features.text_encoder import TextEncoder, VisualBert
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.options import Options, cache_root, split_names
from memefuse.pipeline.recipes import Feature, Recipe
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.plan import has_modality
from memefuse.pipeline.stages.stage import Stage, open_stage
from memefuse.pipeline.workers import show_batches

log = logging.getLogger(__name__)

SECOND_LABEL = "second label"
MOST_SECOND_LABELS = 100
FROM_BERT = " To start from BERT's weights instead, add --set encoder=bert."


def choose_features(
    head: Head, dataset: Dataset, recipe: Recipe, names: Sequence[str] | None
) -> Sequence[str] | None:
    """Check that the head can read the features, and return their names (None: the recipe's).

    If the raw text is optional for the head, and no feature reads the meme's text, the head is told
    to go without it.
    """
    if column := head.needs.second_label:
        dataset.require_column(column, "`auxiliary`")
    given = split_names(names)
    if RAW_TEXT in given and RAW_TEXT not in recipe.stages and not head.needs.text:
        raise InputError(f"the {head.name} head cannot read {RAW_TEXT}. Name a stage such as text.")
    if head.needs.text:
        if not has_modality(dataset, recipe, "text"):
            raise InputError(
                f"the {head.name} head reads each meme's text, and {dataset.path} has none. "
                "Choose another head, or point to it with --text-column."
            )
        names = [*head.needs.always, *(name for name in given if name != RAW_TEXT)]
        if names and not head.needs.features:
            raise InputError(f"the {head.name} head reads the raw text alone. Drop --features.")
    for feature in recipe.select(names or ([] if head.needs.text else recipe.features)):
        extractor = recipe.stages[feature.stage].extractor
        readable = [f"{feature.stage}.{c}" for c in (*extractor.vectors, *extractor.sequences)]
        if str(feature) not in readable and not (feature.column == CAPTION and head.needs.captions):
            readers = [
                name
                for name, stage in recipe.stages.items()
                if str(feature) in stage.extractor.sources().values()
            ]
            others = " or ".join(readable or readers) or "a stage that reads it"
            raise InputError(f"this head cannot read {feature}. In --features, name {others}.")
    if head.needs.any_text and not head.needs.text:
        # So that `--features image` still means the picture alone.
        stages = {feature.stage for feature in recipe.select(names or recipe.features)}
        is_read = any(recipe.stages[stage].extractor.reads_own("text") for stage in stages)
        if not (is_read and has_modality(dataset, recipe, "text")):
            head.forgo_text()
    return names


def find_modalities(
    head: Head, features: Sequence[Feature], stages: Mapping[str, Stage]
) -> Modalities | None:
    """Which of a head's blocks are of the picture, and which of the text. None if one has none."""
    blocks = {"image": [], "text": [RAW_TEXT] if head.needs.any_text else []}
    for feature in features:
        stage = stages[feature.stage]
        # A formula of both parts may keep each one's values in a column of that name.
        is_apart = isinstance(stage.extractor, Formula) and feature.column in blocks
        if len(parts := [feature.column] if is_apart else [*stage.reads]) == 1:
            blocks[parts[0]].append(str(feature))
    return Modalities(*blocks.values()) if all(blocks.values()) else None


def load_backbones(
    head: Head, recipe: Recipe, names: Sequence[str] | None, options: Options
) -> dict[str, Any]:
    """Give a head its device and its pretrained backbones. Returns a record of the backbones."""
    features = [str(feature) for feature in recipe.select(names or [])]
    stages = {
        role: _open_backbone(head, role, name, recipe, cache_root(options.cache), options.precision)
        for role, name in used_backbones(head.needs, features).items()
    }
    loaders = {role: partial(_load, stage) for role, stage in stages.items()}
    head.set_context(FineTuningContext(device_for(head, options), loaders, show_batches))
    return {
        role: {"stage": s.name, "model": s.extractor.model, "weights": s.signature["weights"]}
        for role, s in stages.items()
    }


def device_for(head: Head, options: Options) -> str:
    if not head.needs.fine_tunes:  # It is so small that a GPU would mostly wait for batches.
        return "cpu"
    from memefuse.features.device import Device  # This imports torch, which takes seconds.

    return Device(options.device).name


class FeatureBlocks:
    """The features of a design's rows, each read from the cache on first use and kept in memory.

    With `pools`, a sequence is mean-pooled for the heads that would use only its mean.
    """

    def __init__(self, extracted: Extraction, design: Design, pools: bool = True) -> None:
        self._extracted, self._pools = extracted, pools
        self.rows = [*design.rows, *extracted.further(design.rows)]  # Of all their views.
        self._kept: dict[tuple[Feature, bool], Block] = {}

    def of(self, head: Head, features: Sequence[Feature], design: Design) -> Views:
        """The inputs of this head, for all of the design's rows."""
        blocks, done = dict[str, Block](), self._extracted
        if head.needs.any_text:
            blocks[RAW_TEXT] = _texts(done, self.rows, design.memes)
        if column := head.needs.second_label:
            blocks[SECOND_LABEL] = _second_labels(design, column).take(_owners(done, self.rows))
        for feature in features:
            whole = head.needs.sequences or str(feature) in head.needs.always or not self._pools
            key = feature, self._extracted.is_sequence(feature) and not whole
            if key not in self._kept:
                block = _read_block(self._extracted, feature, self.rows)
                self._kept[key] = block.mean() if key[1] and isinstance(block, Sequences) else block
            blocks[str(feature)] = self._kept[key]
        return _distinct(done, self.rows, blocks, features)[0]


def read_views(
    done: Extraction, rows: list[int], memes: Sequence[Meme] | None
) -> tuple[Views, list[int]]:
    """A head's inputs for predicting the memes in these rows, and the row of each view.

    `memes` are those of the rows, for a head that gets their texts.
    """
    rows = [*rows, *done.further(rows)]
    blocks: dict[str, Block] = {} if memes is None else {RAW_TEXT: _texts(done, rows, memes)}
    blocks |= {str(feature): _read_block(done, feature, rows) for feature in done.features}
    return _distinct(done, rows, blocks, done.features)


def _distinct(
    done: Extraction, rows: list[int], blocks: Inputs, features: Sequence[Feature]
) -> tuple[Views, list[int]]:
    """The views that these inputs tell apart: to a model of pictures, a text's windows are one."""
    if not rows or rows[-1] < done.count:
        return Views.one_each(blocks), rows
    owners, weights = _owners(done, rows), np.zeros(len(rows))
    keys, texts = [done.outputs[f.stage].keys for f in features], blocks.get(RAW_TEXT)
    firsts: dict[object, int] = {}
    for at, row in enumerate(rows):
        if (view := done.views.get(row)) is None:
            weights[at] = 1
            continue
        text = texts.values[at] if isinstance(texts, Texts) else None
        first = firsts.setdefault((view.meme, text, *(own[row] for own in keys)), at)
        weights[first] = max(weights[first], view.part.weight)
    kept = np.flatnonzero(weights)
    inputs = take(blocks, kept) if len(kept) < len(rows) else blocks
    return Views(inputs, owners[kept], weights[kept]), [rows[at] for at in kept]


def _owners(done: Extraction, rows: list[int]) -> Integers:
    """For each view's row, the position in `rows` of its meme."""
    places = {row: at for at, row in enumerate(rows)}
    return np.array([places[row if row < done.count else done.views[row].meme] for row in rows])


def _texts(done: Extraction, rows: list[int], memes: Sequence[Meme]) -> Texts:
    texts = (done.views[r].text if r in done.views else memes[at].text for at, r in enumerate(rows))
    return Texts([text if isinstance(text, str) else "" for text in texts])


def _second_labels(design: Design, column: str) -> Labels:
    """The auxiliary labels. Only training rows get one, so that test labels cannot leak."""
    dataset, train_rows = design.dataset, {index for each in design.rounds for index in each.train}
    origins = [m.origin if index in train_rows else None for index, m in enumerate(design.memes)]
    cells = [origin and origin.label(column, item=1) for origin in origins]
    labels = [fold_label(cell) if cell else None for cell in cells]
    numbers = {label: n for n, label in enumerate(sorted(set(filter(None, labels))))}
    if len(numbers) > MOST_SECOND_LABELS:
        raise InputError(
            f"{dataset.path}: {column!r} has {len(numbers)} values, and `auxiliary` takes at most "
            f"{MOST_SECOND_LABELS}. Name a column of classes."
        )
    return Labels(np.array([numbers[label] if label else -1 for label in labels]))


def _read_block(extracted: Extraction, feature: Feature, rows: list[int]) -> Block:
    if extracted.is_sequence(feature):
        return Sequences(partial(extracted.read_each, feature), np.array(rows))
    if feature.column == CAPTION:
        return Texts([str(text) for text in extracted.read(feature, rows)])
    return Vectors(np.asarray(extracted.read(feature, rows)))


def _open_backbone(
    head: Head, role: str, name: str, recipe: Recipe, root: Path, precision: str
) -> Stage:
    asker = f"head {head.name}: `{role}`"
    found = recipe.stage_of(name, TextEncoder, asker=asker)
    is_visual = isinstance(found.extractor, VisualBert)
    regions = head.needs.regions.get(role)
    if is_visual and regions is None:
        raise InputError(f"{asker}: stage {name} reads regions too. Use --head visualbert.")
    try:
        stage = open_stage(name, found, root, precision)
        stage.require_weights()
    except ModelError as error:
        raise InputError(f"stage {name}: {error}{FROM_BERT if is_visual else ''}") from error
    if is_visual and regions:
        signature = open_stage(regions, recipe.stages[regions], root, precision).signature
        reader = stage.extractor.model_copy(update={"regions": regions})
        if warning := reader.warning_for_sources({regions: signature}):
            log.warning("%s: %s", name, warning)
    return stage


def _load(stage: Stage, max_tokens: int) -> tuple[Any, str]:
    extractor = stage.extractor.model_copy(update={"max_tokens": max_tokens})
    assert isinstance(extractor, TextEncoder)
    return extractor.load_network(), extractor.load_tokenizer().to_json()
