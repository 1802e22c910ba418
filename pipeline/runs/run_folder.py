"""Writing a run folder, safely against interruption. docs/reference/formats.md has its format.

The folder may hold a user's files too, so it cannot be replaced by one rename. Instead, a new run
is drafted in a subfolder, which is then renamed to NEXT. That rename commits the run. Whoever next
holds the lock moves its files into place, so any reader or writer completes an interrupted write.
"""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memefuse.cache import digest_bytes, write_json
from memefuse.cache.files import TEMPORARY_NAME, writing_to
from memefuse.cache.keys import digest_file
from memefuse.classifiers.state import MODEL_FILE, WEIGHTS_FILE
from memefuse.pipeline.ownership import (
    LOCK_FILE,
    SCORES,
    default_folders,
    file_name,
    file_stems,
    lock,
    read_record,
    require_own,
    starts_as,
)
from memefuse.pipeline.paths import require_folder
from memefuse.pipeline.runs.stage_records import COPY_NAME

log = logging.getLogger(__name__)

FORMAT = 2
RUN_FILE = "run.json"
METRICS_FILE = "metrics.json"
VALIDATION_FILE = "validation.safetensors"
REFERENCE_FILE = "training.safetensors"
DIGESTED = (MODEL_FILE, WEIGHTS_FILE, VALIDATION_FILE, REFERENCE_FILE)
NEXT = ".memefuse-next"
CARD_FILE = "README.md"
CARD_NAMES = (CARD_FILE, "MODEL_CARD.md")  # The first name that no user's file has is used.
# A card's last line is a digest of the rest, so that an edit can be detected.
SEAL = b"<!-- Written by memefuse, which replaces this card unless it was edited: "
TASK_NAME = re.compile(r"task-[^/]+")
# A head may write more files than the usual two, whose names start with `model`.
OWN_NAME = re.compile(
    r"run\.json|metrics\.json|(validation|training)\.safetensors|predictions-[^/]*\.csv|model[\w.-]*"
    f"|{TASK_NAME.pattern}|{TEMPORARY_NAME.pattern}"
)


@dataclass(frozen=True)
class Run:
    """The result of `train`, `share` or one of the `fit_*` functions.

    Attributes:
        folder: The folder that the model was saved in.
        metrics: The content of its `metrics.json`. From `train`, it has the metrics under `val`,
            and under `test` and `cv` if those were scored, as in `metrics["cv"]["auroc"]`.
    """

    folder: Path
    metrics: dict[str, Any]


def check_run_folder(folder: Path, splits: Iterable[str], tasks: Iterable[str] = ()) -> None:
    """Refuse a folder in which a run with these splits and tasks would replace a user's file."""
    require_folder(folder, "--out", writable=True)
    with locked_run(folder):
        names = [*map(predictions_name, splits), *task_folders(tasks).values()]
        _check_overwrite(folder, [RUN_FILE, METRICS_FILE, *DIGESTED, *names])


def task_folders(tasks: Iterable[str]) -> dict[str, str]:
    return {task: f"task-{stem}" for task, stem in file_stems(tasks).items()}


def new_folder(name: str) -> Path:
    """Create a new default folder, so that no earlier run is replaced."""
    for folder in default_folders(name):
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


@contextmanager
def write_run(
    folder: Path, record: Mapping[str, Any], metrics: Mapping[str, Any]
) -> Iterator[Path]:
    """Yield a draft to write the model's files in, which then replaces the run in `folder`."""
    with writing_to(folder), lock(folder):
        _move_in(folder)
        for left in filter(is_draft, folder.iterdir()):  # Left by a process that was killed.
            shutil.rmtree(left, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as name:
            yield (draft := Path(name))
            write_json(draft / METRICS_FILE, metrics)
            files = _in_order(draft)
            digests = {name: digest_file(draft / name) for name in DIGESTED if name in files}
            own = {"format": FORMAT, **record, "files": files, "digests": digests}
            write_json(draft / RUN_FILE, own)
            _check_overwrite(folder, [RUN_FILE, *(name for name in files if name != CARD_FILE)])
            draft.rename(folder / NEXT)
        _move_in(folder)


@contextmanager
def locked_run(folder: Path) -> Iterator[None]:
    """Lock a run folder for reading, after completing any interrupted write."""
    may_change = os.access(folder / LOCK_FILE, os.W_OK) or (folder / NEXT).exists()
    with lock(folder) if may_change else nullcontext():
        _move_in(folder)
        yield


def run_files(folder: Path) -> list[Path]:
    """The files that `run.json` lists, if their names and content show that they are a run's."""
    record = read_record(folder / RUN_FILE, FORMAT)
    names = record.get("files")
    own = [RUN_FILE, *map(str, names)] if isinstance(names, list) else []
    paths = [folder / name for name in own if OWN_NAME.fullmatch(name)]
    paths[1:1] = own_cards(folder) if paths else []
    return [path for path in paths if path.suffix != ".csv" or starts_as(path, SCORES)]


def write_card(draft: Path, text: str) -> None:
    (draft / CARD_FILE).write_bytes(_sealed(f"{text}\n".encode(errors="replace")))


def own_cards(folder: Path) -> list[Path]:
    """The folder's model cards that are still exactly as memefuse wrote them."""
    return [path for name in CARD_NAMES if _is_unedited(path := folder / name)]


def is_draft(path: Path) -> bool:
    if not (path.match(".draft-????????") and path.is_dir()):
        return False
    return all(each.name == CARD_FILE or OWN_NAME.fullmatch(each.name) for each in path.iterdir())


def _check_overwrite(folder: Path, names: Iterable[str]) -> None:
    # A copied model is named by its digest, so replacing one loses nothing.
    earlier = run_files(folder)
    for path in (folder / name for name in names if not COPY_NAME.fullmatch(name)):
        if path not in earlier:
            require_own(path, SCORES)


def _move_in(folder: Path) -> None:
    """Move a committed run's files into place. If interrupted, it can safely be run again."""
    if not (new := folder / NEXT).is_dir() or new.is_symlink():
        return
    if (new / RUN_FILE).exists():
        for path in reversed(run_files(folder)[1:]):
            _remove(path)
    for name in _in_order(new):
        _move(new / name, folder / name)
    new.rmdir()


def _move(source: Path, target: Path) -> None:
    if TASK_NAME.fullmatch(target.name) and target.is_dir():  # The user's files are still in it.
        for name in _in_order(source):
            _move(source / name, target / name)
        source.rmdir()
    elif target.name == CARD_FILE:
        _move_card(source, target.parent)
    else:
        if COPY_NAME.fullmatch(target.name):
            _remove(target)
        source.replace(target)


def _move_card(card: Path, folder: Path) -> None:
    """Move a drafted card into the folder, under a name that no user's file has.

    The name is chosen only now, since an interrupted write may be completed much later.
    """
    if not (free := [path for name in CARD_NAMES if _is_free(path := folder / name)]):
        log.warning(
            "the run gets no model card, since %s in %s are yours. Move one before you next train.",
            *(" and ".join(CARD_NAMES), folder),
        )
        card.unlink()
        return
    if free[0].name != CARD_FILE:
        log.warning(
            "%s is yours or was edited, so it stays. This run's model card is %s.",
            *(folder / CARD_FILE, free[0].name),
        )
    card.replace(free[0])


def _sealed(body: bytes) -> bytes:
    return body + SEAL + f"{digest_bytes(body)} -->\n".encode()


def _is_unedited(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            return (data := path.read_bytes()) == _sealed(data.rpartition(SEAL)[0])
    return False


def _is_free(path: Path) -> bool:
    if path.is_symlink():
        return False
    return not path.exists() or (path.is_file() and not path.stat().st_size) or _is_unedited(path)


def _in_order(folder: Path) -> list[str]:
    """The order of moving: `run.json` first, to claim the files, and `metrics.json` last.

    So a folder with `metrics.json` holds a complete run.
    """
    names = (path.name for path in folder.iterdir())
    return sorted(names, key=lambda name: (name != RUN_FILE, name == METRICS_FILE, name))


def _remove(path: Path) -> None:
    if not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
    elif COPY_NAME.fullmatch(path.name):
        shutil.rmtree(path)
    elif TASK_NAME.fullmatch(path.name):
        for file in (*reversed(run_files(path)), path / LOCK_FILE):
            _remove(file)
        with suppress(OSError):
            path.rmdir()


def predictions_name(split: str) -> str:
    return f"predictions-{file_name(split)}.csv"
