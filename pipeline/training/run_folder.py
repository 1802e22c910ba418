"""Writing a run folder. docs/training.md gives its format."""

import csv
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from memefuse.cache import write_json
from memefuse.cache.files import writing_to
from memefuse.cache.keys import digest_file
from memefuse.classifiers import Head
from memefuse.classifiers.base import MODEL_FILE, WEIGHTS_FILE
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.metrics import decide
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import require_folder
from memefuse.pipeline.training.stage_records import COPY_NAME

FORMAT = 2
RUN_FILE = "run.json"
METRICS_FILE = "metrics.json"
VALIDATION_FILE = "validation.safetensors"
REFERENCE_FILE = "training.safetensors"
DIGESTED = (MODEL_FILE, WEIGHTS_FILE, VALIDATION_FILE, REFERENCE_FILE)
OWN_NAMES = (RUN_FILE, METRICS_FILE, *DIGESTED, "predictions-*.csv")

# Each meme's id and its probabilities of shape (classes,), or None if it failed.
Predictions = Sequence[tuple[str, Floats | None]]
# A meme's probabilities with its predicted class.
Answer = tuple[Floats | Sequence[float], int] | None


def check_out(folder: Path) -> None:
    """Refuse a folder in which the run would replace files that are not an earlier run's."""
    require_folder(folder, "--out", writable=True)
    if not _earlier_files(folder):
        for path in itertools.chain.from_iterable(map(folder.glob, OWN_NAMES)):
            raise InputError(f"{path} is not from a run, and would be lost. Choose another --out.")


def new_folder(name: str) -> Path:
    """Claim `runs/NAME`, or `runs/NAME-2` and so on, so that no earlier run is lost."""
    for number in itertools.count(1):
        folder = Path("runs", file_name(name) + (f"-{number}" if number > 1 else "")).absolute()
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return folder


def write_run(
    folder: Path,
    head: Head,
    record: Mapping[str, Any],
    metrics: Mapping[str, Any],
    predictions: Mapping[str, Predictions],
    add_files: Callable[[Path], None],
) -> None:
    """Replace the run in `folder`. `metrics.json` comes last, so it marks a whole run."""
    folder.mkdir(parents=True, exist_ok=True)
    with writing_to(folder), tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as name:
        draft = Path(name)
        head.save(draft)
        add_files(draft)
        for split, rows in predictions.items():
            path = draft / f"predictions-{file_name(split)}.csv"
            write_predictions(path, rows, record["classes"], record["threshold"])
        write_json(draft / METRICS_FILE, metrics)
        files = sorted(
            (path.name for path in draft.iterdir()), key=lambda n: (n == METRICS_FILE, n)
        )
        digests = {name: digest_file(draft / name) for name in DIGESTED if name in files}
        write_json(
            draft / RUN_FILE, {"format": FORMAT, **record, "files": files, "digests": digests}
        )
        # A copy's name is its content's digest, so one that is there already loses nothing.
        for path in [*reversed(_earlier_files(folder)), *(folder / file for file in files)]:
            if COPY_NAME.fullmatch(path.name) and path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        for file in (RUN_FILE, *files):
            (draft / file).replace(folder / file)


def write_predictions(
    path: Path, rows: Predictions, classes: Sequence[str], threshold: float | None
) -> None:
    answers = [
        (name, None if proba is None else (proba, decide(proba[None], threshold)[0]))
        for name, proba in rows
    ]
    write_answers(path, answers, classes)


def write_answers(path: Path, rows: Iterable[tuple[str, Answer]], classes: Sequence[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(csv_header(classes))
        writer.writerows(csv_row(name, answer, classes) for name, answer in rows)


def csv_header(classes: Sequence[str]) -> list[str]:
    return ["id", "proba", "label", *(f"proba_{name}" for name in classes if len(classes) > 2)]


def csv_row(name: str, answer: Answer, classes: Sequence[str]) -> list[object]:
    if answer is None:
        return [as_cell(name), *[""] * (len(csv_header(classes)) - 1)]
    proba, label = answer
    return [
        as_cell(name),
        *([proba[label], label, *proba] if len(proba) > 2 else [proba[1], label]),
    ]


def run_files(folder: Path) -> list[Path]:
    return [folder / RUN_FILE, *_earlier_files(folder)]


def _earlier_files(folder: Path) -> list[Path]:
    try:
        names = json.loads((folder / RUN_FILE).read_bytes())["files"]
        return [folder / name for name in names if Path(name).name == name != ".."]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    is_formula = text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+", text)
    return f"'{text}" if is_formula else text


def file_name(name: str) -> str:
    return re.sub(r"[\s/\\:*?\"<>|]+", "_", name)
