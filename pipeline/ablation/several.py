"""An ablation on several datasets: a subfolder for each, and one table across them all."""

import logging
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from memefuse.pipeline.ablation.single import Ablation, FinishedAblation, Request, ablate_one
from memefuse.pipeline.ablation.suite import MultiDatasetStudy
from memefuse.pipeline.ablation.transfer import run_transfer
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.evaluation.pooling import describe_all, joint_name
from memefuse.pipeline.report.sharing import without_folders
from memefuse.pipeline.report.tables import (
    as_csv,
    as_latex,
    as_markdown,
    score_table,
    shown,
    transfer_table,
)
from memefuse.pipeline.runs.ablation_folder import (
    COLUMNS,
    DATASETS,
    RESULTS_FILE,
    TRANSFER_COLUMNS,
    TRANSFER_FILE,
    check_overwrite,
    choose_folder,
    claim_folder,
    write_folder,
)
from memefuse.pipeline.runs.folders import file_stems, version_and_date

log = logging.getLogger(__name__)

MAX_SHARED = 0.05  # A smaller overlap between two datasets hardly changes an interval.


def ablate_several(
    datasets: Sequence[Dataset], request: Request, out: str | Path | None, transfer: bool
) -> Ablation:
    splits = {dataset.name: request.choose_splits(dataset) for dataset in datasets}
    described = describe_all(joint_name(datasets), [each.describe() for each in splits.values()])
    folder = choose_folder(out, f"{described['name']}-ablation{request.ending}", described)
    folders = {name: f"{DATASETS}/{stem}" for name, stem in file_stems(splits).items()}
    for name, own in splits.items():
        check_overwrite(folder / folders[name], own.describe())
    finished: dict[str, FinishedAblation] = {}
    trained = []
    for number, (name, own) in enumerate(splits.items(), 1):
        log.info("dataset %d of %d: %s", number, len(splits), name)
        done = ablate_one(own, request, folder / folders[name])
        outcomes = claim_folder(folder, described)
        if isinstance(done, FinishedAblation):
            finished[name], done = done, done.ablation
        trained += [f"{name}: {variant}" for variant in done.record["trained"]]
    if request.shard:
        return Ablation(folder, [], {"trained": trained})

    suite = MultiDatasetStudy.of([each.study for each in finished.values()])
    record = {**_record(suite, finished, request), "dataset": described, "folders": folders}
    for warning in _find_overlaps(finished):
        log.warning("%s", warning)
        record["notes"].append(warning)
        record["warnings"].append(warning)
    record["trained"], cells = trained, list[dict[str, Any]]()
    if transfer:
        parts = [each.cached for each in finished.values()]
        cells, notes = run_transfer(suite, parts, request, outcomes)
        record |= {"transfer": cells, "notes": [*record["notes"], *notes]}

    from memefuse.pipeline.report.page import make_joint_report  # matplotlib is slow to import.

    places = [place for each in finished.values() for place in each.places]
    public, rows = without_folders([record, suite.rows], places)
    table = score_table(public, rows)
    texts = {
        RESULTS_FILE: as_csv(rows, COLUMNS),
        "results.md": as_markdown(table, public["summary"]),
        "results.tex": as_latex(table),
    }
    if cells:
        matrix = transfer_table(public, cells)
        texts[TRANSFER_FILE] = as_csv(cells, TRANSFER_COLUMNS)
        texts["results.md"] += f"\n{as_markdown(matrix)}"
        texts["results.tex"] += f"\n{as_latex(matrix)}"
    report = make_joint_report(public, rows, cells)
    write_folder(
        folder, record if request.memes else public, texts, report, {}, datasets[0].classes
    )
    return Ablation(folder, rows, record)


def _find_overlaps(finished: dict[str, FinishedAblation]) -> Iterator[str]:
    """The mean's interval takes the datasets for independent, which shared memes make untrue."""
    scored = {}
    for name, each in finished.items():
        design = each.study.design
        texts = [design.dataset.memes[row].text for row in design.rows]
        scored[name] = {(design.pictures[row], texts[row]) for row in design.scored}
    for first, second in combinations(scored, 2):
        shared = len(scored[first] & scored[second])
        if shared > MAX_SHARED * min(len(scored[first]), len(scored[second])):
            yield (
                f"{first} and {second} share {shared} scored memes, so the intervals of their "
                "mean are too narrow."
            )


def _record(
    suite: MultiDatasetStudy, finished: dict[str, FinishedAblation], request: Request
) -> dict[str, Any]:
    records = {name: each.ablation.record for name, each in finished.items()}
    best, first = suite.best, next(iter(finished.values()))
    [trial] = (trial for trial in first.study.trials if trial.name == best["variant"])

    def gathered(key: str) -> list[str]:
        """Lines that all datasets share appear once, and the others with their dataset's name."""
        pairs = [(name, line) for name, record in records.items() for line in record[key]]
        is_common = {line: all(line in each[key] for each in records.values()) for _, line in pairs}
        return [*dict.fromkeys(line if is_common[line] else f"{n}: {line}" for n, line in pairs)]

    return {
        **version_and_date(),
        "summary": suite.summary,
        "datasets": [*records],
        "metric": suite.first.metric,
        "baseline": suite.first.baseline,
        "ranked_on": suite.first.ranked_on,
        "scored_on": suite.scored_on,
        "scored": sum(record["scored"] for record in records.values()),
        "best": {
            "variant": trial.name,
            "score": shown(best, "mean"),
            "without_duplicates": best["without_duplicates"],
            "flags": trial.train_flags(request.train_flags),
        },
        "leakage": {
            kind: sum(record["leakage"][kind] for record in records.values())
            for kind in first.study.design.leakage.counts()
        },
        "notes": [*suite.single_dataset_gains(), *gathered("notes")],
        "warnings": gathered("warnings"),
    }
