"""`share`: a run that scores the same, with nothing of a training meme or of this machine.

It is built from lists of what may go in, so that whatever a later release records stays out.
"""

import json
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from memefuse.cache import digest_json, write_json
from memefuse.cache.keys import digest_file
from memefuse.classifiers.head import FEWEST_IN_CLASS
from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.classifiers.state import MODEL_FILE
from memefuse.features.fitted import Fitted
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.options import split_names
from memefuse.pipeline.ownership import LOCK_FILE, read_record
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.recipes import StageRecipe, read_recipe
from memefuse.pipeline.recipes.plugins import without_folder
from memefuse.pipeline.report.model_card import render_card
from memefuse.pipeline.runs.figures import CLEAN
from memefuse.pipeline.runs.run_folder import (
    CARD_FILE,
    FORMAT,
    RUN_FILE,
    TASK_NAME,
    Run,
    is_draft,
    locked_run,
    own_cards,
    run_files,
    write_card,
    write_run,
)
from memefuse.pipeline.runs.saved_run import SavedRun, damaged, read_head, read_run
from memefuse.pipeline.runs.stage_records import copy_name
from memefuse.pipeline.stages.stage import open_stage

log = logging.getLogger(__name__)

Record = dict[str, Any]

COMMON_KEYS = ("features", "classes", "threshold", "prevalence")
RECORD_KEYS = {*COMMON_KEYS, "memefuse", "ocr", "tasks", "question"}
METRIC_KEYS = (*COMMON_KEYS, "fusion", "threshold_by")
FIGURE_KEYS = (*METRIC_TITLES, "auroc_interval", "too_few", "confusion", "queue", "used", "folds")
# A checkpoint's folder may also have a trainer's arguments, logs, notes and data.
CONFIG = re.compile(
    r"((generation|(video_)?(pre)?processor|tokenizer|adapter|sentence_\w+)_)?config\.json"
    r"|config_sentence_transformers\.json"
)
LOADED = re.compile(
    r"(pytorch_|adapter_)?model(-\d+-of-\d+)?\.(safetensors|bin|pth)(\.index\.json)?"
    r"|(tokenizer|vocab|merges|added_tokens|special_tokens_map|chat_template|modules|spiece|spm"
    r"|sentencepiece(\.bpe)?|bpe|dict)\.(json|txt|jinja|model|codes)"
)
PLACE = re.compile(r"(\w*_)?(path|file|dir)")  # Such as transformers' `_name_or_path`.
QUOTED_PATH = re.compile(r'"(~?/[^"/]+/[^"]*)"')


@as_input_errors()
def share(
    run: str | Path, out: str | Path, *, head: str | None = None, trust: Sequence[str] | None = None
) -> Run:
    """Write a run's model and its card alone, to hand to others. It scores as the run does.

    It holds no meme's text, id, label, score or features, no name of a dataset, and no path or
    date. Its card says what it does hold, and what else it needs, if anything.

    Args:
        run: A folder that `train` wrote.
        out: The folder to write. It must be new or empty, or hold only what `share` wrote.
        head: As for `load_model`.
        trust: As for `load_model`.

    Returns:
        The new folder and its metrics.

    Raises:
        InputError: If the head is a memory of its training memes, or `out` holds other files.
    """
    reader = partial(read_head, recipe=read_recipe("default"), given=head, trust=split_names(trust))
    saved, folder = read_run(run, reader), expand(out).absolute()
    for each in (saved, *saved.further.values()):
        if memorised := each.head.memorised:
            raise InputError(
                f"{each.folder} cannot be shared: its head, {each.head.full_name}, holds "
                f"{memorised}. Train again with a built-in recipe's own head, and at least "
                f"{FEWEST_IN_CLASS} different memes of each class."
            )
    require_folder(folder, "--out", writable=True)
    if folder.resolve().is_relative_to(saved.folder.resolve()):
        raise InputError(f"--out {folder} is within the run. Give a folder outside it.")
    if others := [str(path.relative_to(folder)) for path in _not_from_share(folder)]:
        raise InputError(
            f"--out {folder} holds {listing(others, 3)}, which `share` did not write, and which "
            "would be lost or handed over. Give a new folder."
        )
    if (card := saved.folder / CARD_FILE).exists() and card not in own_cards(saved.folder):
        log.warning("%s is yours or was edited, and is not copied. A new card is written.", card)
    try:
        record, metrics = _write(saved, folder, has_card=True)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(saved.folder, repr(error)) from error
    finally:
        for lock in [*folder.rglob(LOCK_FILE)]:
            lock.unlink(missing_ok=True)
    for part, need in record["needs"].items():
        log.warning("for %s, whoever scores with it must supply %s.", part, need)
    return Run(folder, metrics)


def _not_from_share(folder: Path) -> Iterator[Path]:
    with locked_run(folder):
        own = run_files(folder) if read_record(folder / RUN_FILE, FORMAT).get("shared") else []
    for path in sorted(folder.glob("*")):
        if path not in own and path.name != LOCK_FILE and not is_draft(path):
            yield path
        elif TASK_NAME.fullmatch(path.name):
            yield from _not_from_share(path)


def _write(run: SavedRun, folder: Path, has_card: bool = False) -> tuple[Record, Record]:
    """Write the shared run, and give its record and its metrics."""
    named = {"head": without_folder(run.head.full_name)}
    record: Record = run.record.model_dump(include=RECORD_KEYS) | named | {"shared": True}
    metrics = {key: run.metrics.get(key) for key in METRIC_KEYS} | named | _figures(run.metrics)
    parts = enumerate(run.metrics.get("datasets", {}).values(), 1)
    metrics["datasets"] = {f"dataset {number}": _figures(own) for number, own in parts}
    metrics["at_threshold"] = run.figures_at(run.record.threshold)
    with write_run(folder, record, metrics) as draft:
        _copy_head(run, draft, named)
        record["stages"], record["needs"] = _share_stages(run, draft)
        if run.head.source_digest and not named["head"].startswith("sklearn."):
            record["needs"]["the head"] = f"its code, as --head {named['head']}"
        labels = dict.fromkeys(run.record.tasks or [""], (record, metrics))
        for name, task in run.further.items():
            labels[name] = _write(task, draft / run.record.tasks[name])
        if has_card:
            write_card(draft, render_card(labels))
    return record, metrics


def _copy_head(run: SavedRun, draft: Path, named: Record) -> None:
    for path in run_files(run.folder):
        if path.name.startswith("model") and path.is_file():
            # The run may have been replaced since it was read.
            run.record.check_digest(path, digest_file(shutil.copyfile(path, draft / path.name)))
    text = (draft / MODEL_FILE).read_bytes()
    if run.head.source_digest:
        _refuse_paths(f"the head {run.head.full_name}", json.loads(text) | named)
    saved = json.loads(text, object_hook=None if run.head.source_digest else _without_places)
    write_json(draft / MODEL_FILE, saved | named)


def _figures(metrics: Mapping[str, Any]) -> Record:
    """The figures of each split, which goes by its role since a user may have named it."""

    def numbers(part: Mapping[str, Any]) -> Record:
        clean = {CLEAN: numbers(part[CLEAN])} if CLEAN in part else {}
        return {key: part[key] for key in FIGURE_KEYS if key in part} | clean

    roles = (role for role in ("train", "val", "test", "cv") if role in metrics)
    return {role: {"split": role, **numbers(metrics[role])} for role in roles}


def _share_stages(run: SavedRun, draft: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Copy the run's local models. Gives the stages' records, and what each one still needs."""
    records, needs, renamed = {}, {}, dict[str, str]()
    for name, stage in run.record.stages.items():
        identity, weights = dict(stage.identity), stage.identity["weights"]
        files = stage.model_dump(include={"model", "weights"}, exclude_none=True)
        local = [key for key, value in files.items() if value.startswith(("/", ".", "~"))]
        if "code" in identity:
            _refuse_paths(f"stage {name}", identity)
            needs[name] = f"a --recipe with the extractor {identity['extractor']}, and its files"
        elif weights.startswith("import:"):
            needs[name] = f"the new memes' features, from `cache import --name {stage.model}`"
        elif (run.folder / copy_name(weights)).is_dir():
            if weights not in renamed:
                recipe = stage.recipe(run.folder, read_recipe("default"))
                if _identify(name, recipe, Path(recipe.extractor.model)) != weights:
                    raise damaged(run.folder / copy_name(weights), "its files have changed")
                renamed[weights] = _copy_model(name, recipe, draft, renamed)
            identity["weights"] = renamed[weights]
        elif local:
            needs[name] = "a --recipe that points to its weights, of which the run has no copy"
        files |= dict.fromkeys(local, f"./{copy_name(identity['weights'])}")
        key = digest_json(identity)[:16]
        records[name] = {**files, "stage": stage.stage, "key": key, "identity": identity}
    return records, needs


def _copy_model(name: str, recipe: StageRecipe, draft: Path, renamed: dict[str, str]) -> str:
    """Copy a model, and give the identity of its weights, which depends on the files kept."""
    extractor, source, copy = recipe.extractor, Path(recipe.extractor.model), draft / "model-new"
    description = extractor.description_file if isinstance(extractor, Fitted) else None
    for file in extractor.model_files(source):
        (target := copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        if file.name == description or CONFIG.fullmatch(file.name):
            kept = json.loads(data := file.read_bytes(), object_hook=_without_places)
            if file.name == description:
                kept["training"] = {}
                _refuse_paths(f"the model of stage {name}", kept.get("base_model"))
                if trained_on := kept.get("trained_on"):
                    weights = trained_on["weights"]
                    trained_on["weights"] = renamed.get(weights, weights)
            # Unchanged bytes keep the stage's key, and so the rows that a cache has for it.
            target.write_bytes(data if kept == json.loads(data) else json.dumps(kept).encode())
        elif LOADED.fullmatch(file.name):
            shutil.copyfile(file, target)
        else:
            log.info("%s: its model's %s is left out", name, file.relative_to(source))
    final = draft / copy_name(found := _identify(name, recipe, copy))
    shutil.rmtree(final, ignore_errors=True)  # Two models may have differed only in other files.
    copy.rename(final)
    return found


def _identify(name: str, recipe: StageRecipe, folder: Path) -> str:
    moved = replace(recipe, extractor=recipe.extractor.model_copy(update={"model": str(folder)}))
    with tempfile.TemporaryDirectory() as cache:
        return str(open_stage(name, moved, Path(cache), "exact").signature["weights"])


def _without_places(config: dict[str, Any]) -> dict[str, Any]:
    """A JSON object without the entries in which a library notes where its files lay."""
    return {k: v for k, v in config.items() if not (PLACE.fullmatch(k) and isinstance(v, str))}


def _refuse_paths(what: str, needed: object) -> None:
    """Refuse a path in JSON data that scoring needs, and so cannot be left out."""
    if found := QUOTED_PATH.search(json.dumps(needed, ensure_ascii=False)):
        raise InputError(
            f"the run cannot be shared: {what} names {found[1]}, which only this machine has. "
            "Train it again without that path, such as on a model from the hub."
        )
