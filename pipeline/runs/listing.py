"""`list_runs`: a summary of each run and ablation under a folder."""

import csv
import json
import logging
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from memefuse.pipeline.errors import InputError
from memefuse.pipeline.ownership import read_record
from memefuse.pipeline.paths import expand
from memefuse.pipeline.runs import ablation_folder, run_folder
from memefuse.pipeline.runs.figures import CLEAN, as_shown

log = logging.getLogger(__name__)

Entry = dict[str, Any]
UNREADABLE = (InputError, OSError, ValueError, LookupError, TypeError, AttributeError)


def list_runs(folder: str | Path = "runs") -> list[Entry]:
    """List the runs and ablations in a folder and its subfolders, oldest first.

    One that cannot be read is left out, with a warning.

    Args:
        folder: The folder to search.

    Returns:
        A dictionary for each, as `memefuse runs --json` prints them. The keys are `folder`, `kind`,
        `dataset`, `label_column`, `variant`, `metric`, `score`, `without_duplicates`,
        `scored_on` and `date`. `kind` is "run", "ablation" or "unfinished ablation". An ablation's
        `variant` is its top-ranked one. A value that is not known, or would rest on too few memes,
        is None.

    Raises:
        InputError: If the folder does not exist.
    """
    if not (root := expand(folder)).is_dir():
        raise InputError(f"no folder {root}. Give the one that holds your runs.")
    found: list[Entry] = []
    for name, folders, _ in os.walk(root):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        for describe in (_run, _ablation):
            try:
                found += filter(None, [describe(Path(name))])
            except UNREADABLE as error:
                log.warning("%s cannot be read, and is left out: %s", name, error)
    if sum(entry["kind"] == "run" for entry in found) > 1:
        log.info("Scores on different memes cannot be compared. Use: memefuse compare RUN RUN DATA")
    return sorted(found, key=lambda entry: str(entry["date"]))


def _run(folder: Path) -> Entry | None:
    with run_folder.locked_run(folder):
        if not (record := read_record(path := folder / run_folder.RUN_FILE, run_folder.FORMAT)):
            return None
        metrics = json.loads((folder / run_folder.METRICS_FILE).read_bytes())
    role = next((r for r in ("cv", "test") if metrics.get(r, {}).get("auroc") is not None), "val")
    part, *clean = as_shown(metrics[role])
    # Earlier releases looked for no duplicates, and marked too few memes by giving no interval.
    is_checked = "too_few" in part
    score = part["auroc"] if metrics[role].get("auroc_interval", True) else None
    features = ",".join(name.removesuffix(".embedding") for name in record["features"])
    fusion = [name for name in [metrics.get("fusion")] if name not in (None, "concat")]
    return _entry(path, "run", record) | {
        "variant": f"{' '.join([record['head'], *fusion])} on {features}",
        "metric": "auroc",
        "score": score,
        CLEAN: [part, *clean][-1]["auroc"] if is_checked else None,
        "scored_on": part["split"] if role == "cv" else f"the {part['split']} split",
    }


def _ablation(folder: Path) -> Entry | None:
    path = folder / ablation_folder.RECORD_FILE
    if not (record := read_record(path, ablation_folder.FORMAT)):
        return None
    if "best" not in record:
        return _entry(path, "unfinished ablation", record)
    best = record["best"]
    if "score" not in best:  # Not every release recorded it.
        with (folder / ablation_folder.RESULTS_FILE).open(encoding="utf-8", newline="") as file:
            best["score"] = float(next((r for r in csv.DictReader(file) if r["head"]), {})["mean"])
    own = {name: record[name] for name in ("metric", "scored_on")}
    own |= {name: best.get(name) for name in ("variant", "score", CLEAN)}
    return _entry(path, "ablation", record) | own


def _entry(path: Path, kind: str, record: Entry) -> Entry:
    dataset, written = record.get("dataset", {}), datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return {
        "folder": str(path.parent),
        "kind": kind,
        "dataset": dataset.get("name"),
        "label_column": dataset.get("label_column"),
        **dict.fromkeys(["variant", "metric", "score", CLEAN, "scored_on"]),
        "date": record.get("date", written.isoformat("T", "seconds")),
    }
