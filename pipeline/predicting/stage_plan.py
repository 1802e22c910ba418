"""Planning the feature stages and the OCR engine with which a loaded run scores new memes."""

import logging
from dataclasses import replace
from pathlib import Path

from memefuse.cache import digest_json
from memefuse.cache.imports import current_parts, part_store
from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.features import OCR_ENGINES
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import Feature, Recipe, StageRecipe, read_recipe
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.runs.run_folder import RUN_FILE
from memefuse.pipeline.runs.saved_run import SavedRun, as_read_errors
from memefuse.pipeline.runs.stage_records import StageRecord, reopen_stages
from memefuse.pipeline.stages.imports import KIND
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.ocr_choice import open_engine
from memefuse.pipeline.stages.plan import Plan
from memefuse.pipeline.stages.stage import Stage

log = logging.getLogger(__name__)


def plan_stages(run: SavedRun, options: Options) -> Plan:
    """The stages that give the run's features, exactly as in training, and the OCR engine."""
    record, root = run.record, cache_root(options.cache)
    recipe = read_recipe(options.recipe, options.detector)
    plan = Plan(raw_text=RAW_TEXT in record.features)
    with as_read_errors(run.folder / RUN_FILE):
        records = record.stages
        if record.shared:
            records = {name: _with_own_import(stage, root) for name, stage in records.items()}
        stages = reopen_stages(records, run.folder, recipe, root)
        for name in record.features:
            if name != RAW_TEXT:
                plan.features.append(feature := Feature(*name.split(".")))
                plan.add(stages[feature.stage], feature.column)
        engine = _ocr_for(run, recipe, options.ocr)

    opened: Stage | None = None

    def open_ocr(digests: Digests) -> Stage:
        nonlocal opened
        # Without weights it serves only cached texts, so try again.
        if opened is None or opened.weights_absent:
            assert engine is not None
            opened = open_engine(engine, root, digests, keep_earlier=False)
            trained, now = record.ocr and record.ocr.weights, opened.signature["weights"]
            if trained and trained != now:
                log.warning("the run learned from text read by %s, and %s reads now", trained, now)
        return opened

    plan.open_ocr = open_ocr if engine else None
    return plan


def _with_own_import(stage: StageRecord, root: Path) -> StageRecord:
    """A partner lacks the training memes' imported vectors, so their own import stands in."""
    parts = stage.identity["settings"].get("parts")
    if stage.identity["extractor"] != KIND or part_store(root, stage.model, parts[0]).shards:
        return stage
    log.info("%s: this cache's import is read. It must be from the owner's model.", stage.stage)
    identity = stage.identity | {"settings": {"parts": current_parts(root, stage.model)}}
    return stage.model_copy(update={"identity": identity, "key": digest_json(identity)[:16]})


def _ocr_for(run: SavedRun, recipe: Recipe, choice: str | None) -> StageRecipe | None:
    """The OCR engine: that of `--ocr`, else one that the user's recipe sets, else the run's."""
    if (own := run.record.ocr) and not recipe.sets_ocr:
        engine = StageRecipe(own.extractor, OCR_ENGINES[own.extractor](**own.settings), (), Path())
        recipe = replace(recipe, stages={OCR: engine})
    return (recipe if choice is None else recipe.with_ocr(choice)).ocr
