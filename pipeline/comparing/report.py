"""A comparison's folder: its record, the table of the decisions that flip, and their page."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from memefuse.cache import digest_bytes, write_atomically, write_json
from memefuse.cache.keys import digest_file
from memefuse.pipeline.comparing.results import Paired, as_table, describe_left_out
from memefuse.pipeline.data.dataset import is_outside, shown_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.ownership import (
    default_folders,
    lock,
    read_record,
    require_own,
    version_and_date,
)
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.report.html import make_card, previews, render
from memefuse.pipeline.report.tables import Record, as_csv, without_path

FORMAT = 1
RECORD_FILE, PAGE_FILE, FLIPS_FILE = "comparison.json", "report.html", "flips.csv"
MOST_CARDS = 12  # For each run and each way that a decision can flip.


def choose_folder(out: str | Path | None, dataset: str, runs: Sequence[str]) -> Path:
    """The folder to write, checked before any long work. A default one keeps other comparisons."""

    def is_free(folder: Path) -> bool:
        earlier = read_record(folder / RECORD_FILE, FORMAT).get("learned", ())
        return not folder.exists() or [*earlier] == runs

    free = filter(is_free, default_folders(f"{dataset}-comparison"))
    _check_overwrite(folder := expand(out).absolute() if out else next(free))
    return folder


def _check_overwrite(folder: Path) -> list[str]:
    """Refuse a folder in which a user's file would be lost. Returns its own files' digests."""
    require_folder(folder, "--out", writable=True)
    if not (record := read_record(folder / RECORD_FILE, FORMAT)):
        require_own(folder / RECORD_FILE)
    digests: list[str] = record.get("digests", [])
    for path in (folder / PAGE_FILE, folder / FLIPS_FILE):
        if path.exists() and not (path.is_file() and digest_file(path) in digests):
            raise InputError(
                f"{path} is not from a comparison or was edited, and would be lost. Move it, or "
                "choose another --out."
            )
    return digests


def write_folder(folder: Path, record: Record, paired: Paired, memes: bool) -> dict[str, str]:
    """Write the files, and return where they are. Without `memes`, they show nothing of any."""
    own = {"format": FORMAT, **version_and_date(), **record}
    if not memes:
        own["failures"] = [{"run": each["run"]} for each in record["failures"]]
    context = {
        "record": own,
        "table": as_table(record),
        "left_out": describe_left_out(record),
        "galleries": [*_galleries(paired, record["classes"])] if memes else None,
        "flips_file": FLIPS_FILE,
    }
    texts = {FLIPS_FILE: _flips(paired, record["classes"], memes)}
    texts[PAGE_FILE] = render("flips.html", context)
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    digests = [*map(digest_bytes, files.values())]
    with lock(folder):
        # Whenever the process is killed, the record claims the files and gives no stale result.
        claim = {
            "format": FORMAT,
            **version_and_date(),
            "digests": _check_overwrite(folder) + digests,
        }
        write_json(folder / RECORD_FILE, claim)
        for name, data in files.items():
            with write_atomically(folder / name) as draft:
                draft.write_bytes(data)
        write_json(folder / RECORD_FILE, own | {"digests": digests})
    return {"folder": str(folder), "report": str(folder / PAGE_FILE)}


def _flips(paired: Paired, classes: Sequence[str], memes: bool) -> str:
    """A row for each meme on which the runs disagree. `proba` is as in `predict`."""
    each = [f"{column}_{name}" for name in paired.runs for column in ("label", "proba")]
    columns, rows = ["id", "split", "label", *each, *["image", "text"] * memes], []
    for row in np.flatnonzero(np.any([*map(paired.flips, paired.runs)], 0)).tolist():
        meme, cells = paired.memes[row], list[object]()
        for own in paired.answers.values():
            said, proba = own.predicted[0, row], own.proba[0, row].tolist()
            cells += [classes[said], proba[1 if len(classes) == 2 else said]]
        name = meme.id if memes else without_path(meme.id)
        values = [name, meme.split, classes[paired.truth.y[row]], *cells]
        values += [meme.image and str(meme.image), shown_text(meme)]
        rows.append(dict(zip(columns, values, strict=False)))
    return as_csv(rows, columns)


def _galleries(paired: Paired, classes: Sequence[str]) -> Iterator[Record]:
    """For each run and the baseline, the memes on which just one is right, the starkest first."""
    (baseline, *others), y = paired.runs, paired.truth.y
    of_label = {name: own.proba[0, range(len(y)), y] for name, own in paired.answers.items()}
    for name in others:
        for right, wrong in ((name, baseline), (baseline, name)):
            found = np.flatnonzero(paired.flips(name) & paired.is_right(right))
            rows = found[np.argsort((of_label[wrong] - of_label[right])[found], kind="stable")]
            memes = [paired.memes[row] for row in rows[:MOST_CARDS]]
            pictures = previews([None if is_outside(meme) else meme.image for meme in memes])
            cards = [
                {
                    "card": make_card(meme.id, shown_text(meme), picture.uri, None),
                    "is_outside": is_outside(meme),
                    "label": classes[y[row]],
                    "said": [
                        (run, classes[own.predicted[0, row]], own.proba[0, row])
                        for run, own in ((n, paired.answers[n]) for n in (right, wrong))
                    ],
                }
                for row, meme, picture in zip(rows, memes, pictures, strict=False)
            ]
            yield {"right": right, "wrong": wrong, "count": len(found), "cards": cards}
