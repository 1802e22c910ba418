"""Choosing and writing an ablation's folder. docs/reference/formats.md has its format."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from memefuse.cache import digest_bytes, write_atomically, write_json
from memefuse.cache.files import temporary_files
from memefuse.cache.keys import digest_file
from memefuse.classifiers.statistics import METRICS
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.ownership import (
    LOCK_FILE,
    SCORES,
    default_folders,
    file_stems,
    lock,
    read_record,
    require_own,
    starts_as,
    version_and_date,
)
from memefuse.pipeline.paths import require_folder

log = logging.getLogger(__name__)

FORMAT = 1
RECORD_FILE, RESULTS_FILE, REPORT_FILE = "ablation.json", "results.csv", "report.html"
TRANSFER_FILE, LABELS_FILE = "transfer.csv", "labels-to-check.csv"
OUTCOMES, PREDICTIONS, PLOTS, DATASETS = "variants", "predictions", "plots", "by-dataset"
DOCUMENTS = (REPORT_FILE, "results.md", "results.tex")
OWN_NAMES = (RECORD_FILE, *DOCUMENTS, OUTCOMES, PREDICTIONS)
OUTCOME_NAME = re.compile(r"[0-9a-f]{32}\.safetensors")
COLUMNS = [
    *("rank", "variant", "status", "features", "fusion", "head", "seeds", "metric", "ranked_by"),
    *("mean", "sd", "low", "high", "difference", "difference_low", "difference_high", "verdict"),
    *("without_duplicates", *METRICS, "seconds", "swaps"),
    *("without_duplicates_low", "without_duplicates_high", "dataset", "too_few", "additive"),
    *(
        name + end
        for name in ("interaction", "confounders", "same_picture", "same_text")
        for end in ("", "_low", "_high")
    ),
]
TRANSFER_COLUMNS = [
    *("variant", "trained_on", "tested_on", "mean", "low", "high"),
    *("metric", "scored", "shared"),
]
LABELS_COLUMNS = ["id", "split", "label", "suggested", "proba_of_label", "image", "text"]
# The header of each table. A table to which a user has added a column counts as the user's.
TABLES = {
    file: rf"\ufeff?{first}(,({'|'.join(others)}))+\r?\n"
    for file, (first, *others) in (
        (RESULTS_FILE, COLUMNS),
        (TRANSFER_FILE, TRANSFER_COLUMNS),
        (LABELS_FILE, LABELS_COLUMNS),
    )
}
# An ablation that differs in one of these answers another question, and so is not replaced.
READING = (
    *("label_column", "hateful", "multiclass"),
    *("text_column", "text_is", "image_column", "group_column"),
)


def default_folder(name: str, dataset: Mapping[str, Any]) -> Path:
    """The first default folder that holds no ablation of other memes or labels."""
    return next(each for each in default_folders(name) if not _differences(each, dataset, "place"))


def check_folder(folder: Path, dataset: Mapping[str, Any]) -> None:
    """Refuse a folder in which something would be lost, before any long work."""
    record = _check_overwrite(folder, dataset)
    if "best" in record and (_differences(folder, dataset, "place") or "date" not in record):
        log.warning(
            "%s holds an ablation that may be of other memes or labels. It is replaced.", folder
        )


def claim_folder(folder: Path, dataset: Mapping[str, Any]) -> Path:
    """Mark the folder as an ablation's before any outcome is saved. Returns where those go."""
    with lock(folder):
        if not _check_overwrite(folder, dataset):
            _write_record(folder, dataset=dataset)
    return folder / OUTCOMES


def write_folder(
    folder: Path,
    record: Mapping[str, Any],
    texts: Mapping[str, str],
    plots: Mapping[str, bytes],
    render: Callable[[Collection[str]], str],
    predictions: Mapping[str, bytes],
) -> None:
    """Write the `texts` and `plots` by file name, the report, and each variant's predictions.

    `render` gives the report, with links to those of the plots that are saved.

    During the write, the record has no results. So a record with results always matches the files
    beside it. The ablations of datasets that are not among its `folders` are removed.
    """
    files = {name: f"{stem}.csv" for name, stem in file_stems(predictions).items()}
    with lock(folder):
        previous = _check_overwrite(folder, record["dataset"])
        for file in files.values():
            require_own(folder / PREDICTIONS / file, SCORES)
        plots = _writable_plots(folder, previous, plots)
        texts = {**texts, REPORT_FILE: render(plots.keys())}
        drawn = {name: digest_bytes(data) for name, data in plots.items()}
        # In this order, the record names every file of memefuse's whenever the process is killed.
        listed = {key: previous.get(key, {}) for key in (PLOTS, PREDICTIONS)}
        _write_record(folder, dataset=record["dataset"], **listed)
        for path in _own_files(folder, previous):
            path.unlink(missing_ok=True)
        _write_record(folder, dataset=record["dataset"], plots=drawn, predictions=files)
        current = [folder / name for name in record.get("folders", {}).values()]
        for part, own in _parts(folder).items():
            if not any(map(part.samefile, current)):
                _remove(part, own)
        for file in TABLES.keys() - texts.keys():
            (folder / file).unlink(missing_ok=True)
        contents = {f"{PLOTS}/{name}": data for name, data in plots.items()}
        contents |= {f"{PREDICTIONS}/{files[name]}": data for name, data in predictions.items()}
        for name, data in (contents | {n: text.encode() for n, text in texts.items()}).items():
            with write_atomically(folder / name) as temporary:
                temporary.write_bytes(data)
        digests = {name: digest_file(folder / name) for name in texts}
        _write_record(folder, **record, plots=drawn, predictions=files, digests=digests)


def _write_record(folder: Path, **entries: Any) -> None:
    write_json(folder / RECORD_FILE, {"format": FORMAT, **version_and_date(), **entries})


def _check_overwrite(folder: Path, dataset: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse a folder in which a user's files would be replaced. Returns its record, if any."""
    require_folder(folder, "--out", writable=True)
    if not (record := read_record(folder / RECORD_FILE, FORMAT)):
        for name in OWN_NAMES:
            require_own(folder / name)
    for place, own in {folder: record, **_parts(folder)}.items():
        for file, start in TABLES.items():
            require_own(place / file, start)
        if _is_edited(labels := place / LABELS_FILE, own):
            raise InputError(
                f"{labels} has been edited, and would be lost. Move it, or choose another --out."
            )
    for name, was in _differences(folder, dataset).items():
        raise InputError(
            f"{folder} holds an ablation whose --{name.replace('_', '-')} is {was!r}, and not "
            f"{dataset[name]!r}. It would be lost, so choose another --out."
        )
    return record


def _parts(folder: Path) -> dict[Path, dict[str, Any]]:
    """The ablations of single datasets within one of several, with their records."""
    places = (path for path in sorted((folder / DATASETS).glob("*")) if not path.is_symlink())
    return {place: own for place in places if (own := read_record(place / RECORD_FILE, FORMAT))}


def _is_edited(path: Path, record: Mapping[str, Any]) -> bool:
    written = record.get("digests", {}).get(path.name)
    return bool(written and path.exists() and digest_file(path) != written)


def _own_files(folder: Path, record: Mapping[str, Any]) -> list[Path]:
    """The record's plots and predictions, except those that a user has edited or replaced."""
    plots = {folder / PLOTS / Path(n).name: d for n, d in record.get(PLOTS, {}).items()}
    tables = (folder / PREDICTIONS / Path(n).name for n in record.get(PREDICTIONS, {}).values())
    own = [path for path, digest in plots.items() if _has_digest(path, digest)]
    return own + [path for path in tables if starts_as(path, SCORES)]


def _writable_plots(
    folder: Path, record: Mapping[str, Any], plots: Mapping[str, bytes]
) -> dict[str, bytes]:
    """The `plots` that would replace no file of the user's. It warns of the others."""
    place, own = folder / PLOTS, _own_files(folder, record)
    if (place.exists() or place.is_symlink()) and not place.is_dir():
        log.warning("%s is not a folder, so no plots are saved. Move it, and run again.", place)
        return {}
    writable = {}
    for name, data in plots.items():
        path = place / name
        is_free = not (path.exists() or path.is_symlink())
        if is_free or path in own or _has_digest(path, digest_bytes(data), digest_bytes(b"")):
            writable[name] = data
        else:
            log.warning(
                "%s is your own or was edited, so it stays, and may not show these results. "
                "For the new plot, move it and run again.",
                path,
            )
    return writable


def _has_digest(path: Path, *digests: str) -> bool:
    return path.is_file() and not path.is_symlink() and digest_file(path) in digests


def _remove(folder: Path, record: Mapping[str, Any]) -> None:
    """Remove an ablation's own files, with its record last so that a kill strands none."""
    log.info("%s is of a dataset that is no longer compared, so it is removed", folder)
    inner = [folder / name for name in (PLOTS, PREDICTIONS, OUTCOMES)]
    with lock(folder):
        files = _own_files(folder, record) + [folder / name for name in (*DOCUMENTS, *TABLES)]
        files += [p for p in (folder / OUTCOMES).glob("*") if OUTCOME_NAME.fullmatch(p.name)]
        files += [path for place in (folder, *inner) for path in temporary_files(place)]
        for path in (*files, folder / RECORD_FILE):
            if _is_edited(path, record):
                log.warning("%s was edited, so it stays. It is not of this ablation.", path)
            else:
                path.unlink(missing_ok=True)
    (folder / LOCK_FILE).unlink(missing_ok=True)
    for place in (*inner, folder, folder.parent):
        with suppress(OSError):  # It holds files of the user's.
            place.rmdir()


def _differences(folder: Path, dataset: Mapping[str, Any], *more: str) -> dict[str, Any]:
    """The reading options, with their recorded values, in which the folder's ablation differs."""
    was = read_record(folder / RECORD_FILE, FORMAT).get("dataset", {})
    # The same manifests are the same dataset, wherever it has moved.
    names = READING if was.get("manifests") == dataset["manifests"] else (*READING, *more)
    return {n: was[n] for n in names if n in was and n in dataset and was[n] != dataset[n]}
