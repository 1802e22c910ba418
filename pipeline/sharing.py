"""`share`: a run that scores the same, with nothing of a training meme or of this machine.

It is built from lists of what may go in, so that whatever a later release records stays out.
"""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from memefuse.cache import write_json
from memefuse.classifiers.base import MODEL_FILE
from memefuse.classifiers.head import FEWEST_IN_CLASS
from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.options import split_names
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.recipes.plugins import without_folder
from memefuse.pipeline.report.model_card import render_card
from memefuse.pipeline.runs.card_file import CARD_FILE, own_cards, write_card
from memefuse.pipeline.runs.figures import CLEAN
from memefuse.pipeline.runs.folders import LOCK_FILE, read_record
from memefuse.pipeline.runs.run_folder import (
    FORMAT,
    RUN_FILE,
    TASK_NAME,
    Run,
    is_draft,
    locked_run,
    run_files,
    write_run,
)
from memefuse.pipeline.runs.saved_head import read_head
from memefuse.pipeline.runs.saved_run import SavedRun, damaged, read_run
from memefuse.pipeline.runs.shared_stages import refuse_paths, share_stages, without_places

log = logging.getLogger(__name__)

Record = dict[str, Any]

COMMON_KEYS = ("features", "classes", "threshold", "prevalence")
RECORD_KEYS = {*COMMON_KEYS, "memefuse", "ocr", "tasks", "question"}
METRIC_KEYS = (*COMMON_KEYS, "fusion", "threshold_by")
FIGURE_KEYS = (*METRIC_TITLES, "auroc_interval", "too_few", "confusion", "queue", "used", "folds")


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

    def add_files(draft: Path) -> None:
        _copy_head(run, draft, named)
        record["stages"], record["needs"] = share_stages(run, draft)
        if run.head.source_digest and not named["head"].startswith("sklearn."):
            record["needs"]["the head"] = f"its code, as --head {named['head']}"
        labels = dict.fromkeys(run.record.tasks or [""], (record, metrics))
        for name, task in run.further.items():
            labels[name] = _write(task, draft / run.record.tasks[name])
        if has_card:
            write_card(draft, render_card(labels))

    write_run(folder, record, metrics, {}, add_files)
    return record, metrics


def _copy_head(run: SavedRun, draft: Path, named: Record) -> None:
    for path in run_files(run.folder):
        if path.name.startswith("model") and path.is_file():
            run.check_copy(shutil.copyfile(path, draft / path.name))
    text = (draft / MODEL_FILE).read_bytes()
    if run.head.source_digest:
        refuse_paths(f"the head {run.head.full_name}", json.loads(text) | named)
    saved = json.loads(text, object_hook=None if run.head.source_digest else without_places)
    write_json(draft / MODEL_FILE, saved | named)


def _figures(metrics: Mapping[str, Any]) -> Record:
    """The figures of each split, which goes by its role since a user may have named it."""

    def numbers(part: Mapping[str, Any]) -> Record:
        clean = {CLEAN: numbers(part[CLEAN])} if CLEAN in part else {}
        return {key: part[key] for key in FIGURE_KEYS if key in part} | clean

    roles = (role for role in ("train", "val", "test", "cv") if role in metrics)
    return {role: {"split": role, **numbers(metrics[role])} for role in roles}
