"""An ablation's folder. docs/ablation.md gives its format."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memefuse.cache import write_atomically, write_json
from memefuse.pipeline.ablation.study import Study
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import require_folder
from memefuse.pipeline.training.run_folder import write_answers

FORMAT = 1
RECORD_FILE = "ablation.json"
REPORT_FILE = "report.html"
OUTCOMES, PREDICTIONS = "variants", "predictions"
OWN_NAMES = (REPORT_FILE, "results.csv", "results.md", "results.tex", OUTCOMES, PREDICTIONS)
LONGEST_NAME = 60  # Characters, each of up to four bytes.


def check_folder(folder: Path) -> None:
    """Refuse a folder in which files that are not an ablation's would be replaced."""
    require_folder(folder, "--out", writable=True)
    if not (folder / RECORD_FILE).exists():
        for path in filter(Path.exists, (folder / name for name in OWN_NAMES)):
            raise InputError(
                f"{path} is not an ablation's, and would be lost. Choose another --out."
            )
    elif (version := _read_record(folder).get("format", FORMAT)) > FORMAT:
        raise InputError(f"{folder} has ablation format {version}. Upgrade memefuse.")


def claim_folder(folder: Path) -> Path:
    """Mark it as an ablation's, before the first outcome goes in. Returns the outcomes' folder."""
    if not (folder / RECORD_FILE).exists():
        write_json(folder / RECORD_FILE, {"format": FORMAT})
    return folder / OUTCOMES


def write_folder(folder: Path, study: Study, texts: dict[str, str], record: dict[str, Any]) -> None:
    """Write the predictions, the `texts` by their file names, and last the record."""
    earlier = _read_record(folder).get("predictions", {})
    files = dict(zip(study.outcomes, _file_names(study), strict=True))
    design = study.design
    places = {design.rows[position]: index for index, position in enumerate(design.targets)}
    members = [
        (r, m) for r, m in enumerate(design.dataset.memes) if m.split in design.scored_splits
    ]
    for name, outcome in study.outcomes.items():
        model = outcome.calibrated(design)
        said = list(zip(model.proba[0], model.predicted[0], strict=True))
        rows = [(m.id, said[places[row]] if row in places else None) for row, m in members]
        with write_atomically(folder / PREDICTIONS / files[name]) as temporary:
            write_answers(temporary, rows, design.dataset.classes)
    for file in set(earlier.values()) - set(files.values()):
        (folder / PREDICTIONS / Path(file).name).unlink(missing_ok=True)
    for file, text in texts.items():
        with write_atomically(folder / file) as temporary:
            temporary.write_bytes(text.encode())
    write_json(folder / RECORD_FILE, {"format": FORMAT, **record, "predictions": files})


def _read_record(folder: Path) -> dict[str, Any]:
    """A damaged record counts as empty, since each run writes it again."""
    try:
        return dict(json.loads((folder / RECORD_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _file_names(study: Study) -> Iterator[str]:
    taken = set()
    for name in study.outcomes:
        stem = re.sub(r"[\x00-\x20/\\:*?\"<>|,.]+", "-", name.replace(" + ", "+")).strip("-")
        stem = stem[:LONGEST_NAME] or "variant"
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        yield f"{stem}.csv"
