"""What an ablation reports: its tables and its page, and for one dataset its slices and errors."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.metrics import METRIC_TITLES, Predictions, all_metrics, mean_metric
from memefuse.classifiers.statistics import FEWEST_GROUPS
from memefuse.pipeline.ablation.results import Comparison, Result, Study
from memefuse.pipeline.ablation.trials import MAJORITY, Trial
from memefuse.pipeline.data.dataset import Meme, is_outside, shown_text
from memefuse.pipeline.data.media.source import file_of
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.outcome import SHUFFLES
from memefuse.pipeline.evaluation.scores import Scores
from memefuse.pipeline.report import plots, tables
from memefuse.pipeline.report.html import make_card, previews, render
from memefuse.pipeline.report.tables import Record
from memefuse.pipeline.runs import ablation_folder as files
from memefuse.pipeline.runs.predictions import PredictedRows, predictions_csv
from memefuse.pipeline.stages.extraction import Extraction

MOST_MATRICES = 3  # Transfer matrices: those of the top-ranked variants, and the baseline's.
ERRORS_SHOWN = 12
SLICED = ("auroc", "accuracy")  # The metrics of each slice.
FEWEST_MEMES = 5  # A column's value needs this many memes to be a slice.
MOST_VALUES = 12
LONGEST_VALUE = 60
AGREEMENT = ("all annotators agree", "annotators disagree")

Slice = tuple[str, str, Integers]  # Its kind, its value, and its positions among the scored memes.


def write_results(
    folder: Path, comparison: Comparison, record: Record, paths: Sequence[str | Path], memes: bool
) -> list[Result]:
    """Write the ablation's files, which do not name the user's `paths`. Returns the table's rows.

    With `memes`, the page shows some, and the record keeps its whole paths.
    """
    for study in comparison.studies.values():
        dataset = study.design.dataset
        failed = filter(None, (dataset.memes[row].image for row in study.extracted.failures))
        paths = [*paths, dataset.path, *(file_of(image) or "" for image in failed)]
        paths += [trial.variant.head.rpartition(":")[0] for trial in study.trials.values()]
    public, rows = tables.without_folders([record, comparison.rows], paths)
    metric, table = METRIC_TITLES[comparison.metric], tables.score_table(public, rows)
    texts = {
        files.RESULTS_FILE: tables.as_csv(rows, files.COLUMNS),
        "results.md": tables.as_markdown(table, public["summary"]),
        "results.tex": tables.as_latex(table),
    }
    study, predictions = comparison.first, {}
    if len(comparison.studies) > 1:
        template, plotted, data = "suite.html", f"mean {metric}", "DATA..."
        context, drawn = _transfer(public, metric)
        if matrix := context["transfer"]:
            texts[files.TRANSFER_FILE] = tables.as_csv(record["transfer"], files.TRANSFER_COLUMNS)
            texts["results.md"] += f"\n{tables.as_markdown(matrix)}"
            texts["results.tex"] += f"\n{tables.as_latex(matrix)}"
    else:
        template, plotted, data = "report.html", metric, "DATA"
        context, drawn = _details(study, metric, memes)
        as_id = str if memes else _without_path
        columns = files.LABELS_COLUMNS if memes else files.LABELS_COLUMNS[:-2]
        if not memes:
            public["failures"] = [dict.fromkeys(each) for each in public["failures"]]
        for name, scores in study.scores.items():
            own = [(as_id(meme), answer) for meme, answer in scores.predictions()]
            predictions[name] = predictions_csv(PredictedRows(own, context["classes"]), {})
        suspects = [each | {"id": as_id(each["id"])} for each in context["suspects"]]
        texts[files.LABELS_FILE] = tables.as_csv(suspects, columns)

    ran = [row for row in rows[: len(comparison.ranking)] if row["rank"]]
    svgs = {stem: plot.svg for stem, plot in drawn.items()}
    if tables.shown(ran[0], "mean") is not None:
        narrow, svgs["differences"] = plots.differences(ran, plotted)
        drawn = {"differences": narrow, **drawn}
    command = shlex.join(["memefuse", "train", data, *public["best"]["flags"]])
    context |= {"record": public, "metric": metric, "ran": ran, "table": table, "svgs": svgs}
    context |= {"command": command, "shown_figure": tables.shown, "plots_folder": files.PLOTS}
    images = {f"{stem}.{end}": own for stem in drawn for end, own in drawn[stem].files().items()}

    def page(saved: Collection[str]) -> str:
        return render(template, {**context, "saved": saved})

    files.write_folder(folder, record if memes else public, texts, images, page, predictions)
    return list(rows)


def _transfer(record: Record, metric: str) -> tuple[dict[str, Any], dict[str, plots.Plot]]:
    """The template's values for several datasets, and their plots by file stem."""
    cells = record.get("transfer", [])
    variants = [*dict.fromkeys(cell["variant"] for cell in cells)]
    chosen = (*variants[: MOST_MATRICES - 1], record["baseline"])
    stems = plots.plot_stems("transfer", (name for name in variants if name in chosen))
    drawn = {
        stem: plots.transfer([cell for cell in cells if cell["variant"] == name], metric)
        for name, stem in stems.items()
    }
    return {"transfer": cells and tables.transfer_table(record, cells), "matrices": stems}, drawn


def _details(study: Study, title: str, memes: bool) -> tuple[dict[str, Any], dict[str, plots.Plot]]:
    """The template's values for one dataset, and its plots by file stem."""
    design, scores, classes = study.design, study.scores, study.design.dataset.classes
    ranked = [name for name in study.results if name in scores and name != MAJORITY]
    best = ranked[0]
    names = [n for n in dict.fromkeys([best, study.baseline, *study.modalities]) if n in scores]
    drawn = {}
    if has_curves := scores[best].is_sound("auroc"):
        drawn = plots.curves(design.truth.y, {n: scores[n].calibrated.proba[0] for n in names})
    widest = max(scores, key=lambda name: len(study.trials[name].shuffled))
    measured = [name for name in (best, widest) if study.trials[name].shuffled]
    stems = plots.plot_stems("importance", measured if scores[best].is_sound(study.metric) else [])
    for name, stem in stems.items():
        losses = _importance(scores[name], study.trials[name], study.metric)
        drawn[stem] = plots.importance(losses, title)
    weights = {name: _weights(study.trials[name], own) for name, own in scores.items()}
    fullest = max(weights, key=lambda name: len(weights[name]))
    # A variant with no errors has none to show, so the next in rank is shown instead.
    erring = next((name for name in ranked if scores[name].figure("accuracy") != 1), best)
    return {
        "classes": classes,
        "has_pictures": any(design.index.pictures),
        "shown": names,
        "confusions": {
            n: all_metrics(design.truth, s.calibrated)["confusion"] for n, s in scores.items()
        },
        "has_curves": has_curves,
        "curves": [*plots.CURVES],
        "has_rate": (design.truth.groups_per_class(len(classes)) >= FEWEST_GROUPS).tolist(),
        "compared": names[:2],
        "slices": [
            (kind, value, len(rows), [scores[n].shown(m, rows) for n in names[:2] for m in SLICED])
            for kind, value, rows in _find_slices(design, memes)
        ],
        "importance": stems,
        "weights": {name: weights[name] for name in (best, fullest) if weights[name]},
        "suspects": _find_label_errors(scores[best]),
        "erring": erring,
        "errors": list(_errors(scores[erring], study.extracted)) if memes else None,
    }, drawn


def _weights(trial: Trial, scores: Scores) -> dict[str, float]:
    """Each feature's learned weight, averaged over the rounds. Empty if the head learns none."""
    if not np.isfinite(weights := scores.outcome.feature_weights).any():
        return {}
    pairs = zip(trial.features, weights, strict=True)
    return {str(name): float(np.nanmean(own)) for name, own in pairs if np.isfinite(own).any()}


def _importance(scores: Scores, trial: Trial, metric: str) -> dict[str, float]:
    """Permutation importance: how much the metric drops when each feature is shuffled."""
    design, outcome = scores.design, scores.outcome
    whole, losses = scores.figure(metric) or 0.0, {}
    for index, name in enumerate(trial.shuffled):
        proba = outcome.shuffled[index * SHUFFLES : (index + 1) * SHUFFLES]
        decided = proba[:, :, 1] >= outcome.thresholds if proba.shape[2] == 2 else proba.argmax(2)
        permuted = Predictions(proba, decided.astype(int)).take(design.labelled)
        losses[name] = whole - (mean_metric(metric, design.truth, permuted) or 0.0)
    return losses


def _errors(scores: Scores, extracted: Extraction) -> Iterator[dict[str, Any]]:
    """The most confident mistakes, alternating between the true classes."""
    design, y = scores.design, scores.design.truth.y
    [proba], [predicted] = scores.calibrated.proba, scores.calibrated.predicted
    wrong = [row for row in np.argsort(proba[range(len(y)), y]) if predicted[row] != y[row]]
    queues = [[row for row in wrong if y[row] == label] for label in np.unique(y)]
    turns = sorted((turn, row) for queue in queues for turn, row in enumerate(queue))
    rows = [row for _, row in turns[:ERRORS_SHOWN]]
    memes = [design.memes[design.scored[row]] for row in rows]
    pictures = previews([None if is_outside(meme) else meme.image for meme in memes])
    for row, meme, picture in zip(rows, memes, pictures, strict=True):
        found = vars(extracted.findings(design.rows[design.scored[row]]))
        found = {} if is_outside(meme) else found
        yield {
            "card": make_card(meme.id, shown_text(meme), picture.uri, found),
            "is_outside": is_outside(meme),
            "real": design.dataset.classes[y[row]],
            "said": design.dataset.classes[predicted[row]],
            "proba": proba[row, predicted[row]],
        }


def _find_slices(design: Design, show_memes: bool) -> Iterator[Slice]:
    """Yield the slices. Without `show_memes`, values are numbered, since they may quote a meme."""
    memes = [design.memes[index] for index in design.scored]
    yield from _by_value("script", [meme.script for meme in memes], fewest=1)
    pictures, texts = design.index.pictures, [meme.text or None for meme in design.memes]
    for part, values in (("picture", pictures), ("text", texts)):
        labels: dict[str | None, set[int]] = defaultdict(set)
        for value, label in zip(values, design.y, strict=True):
            labels[value] |= {label} if value is not None and label >= 0 else set()
        if len(rows := np.flatnonzero([len(labels[values[i]]) > 1 for i in design.scored])):
            yield "confounders", f"the same {part} as a meme with another label", rows
    leakage = design.leakage
    kinds = {"exact duplicate": leakage.exact, "near duplicate": leakage.near}
    for name, flags in {**kinds, "a like picture": leakage.picture}.items():
        if flags.any():
            yield "seen in training", name, np.flatnonzero(flags)
    agreement = [len(meme.votes) > 1 and AGREEMENT[len(set(meme.votes)) > 1] for meme in memes]
    yield from _by_value("agreement", agreement, fewest=1)
    for column in design.dataset.columns:
        if any(agreement) and column == design.dataset.reading.get("label_column"):
            continue  # Here the second item of a label is another vote, not the target of the hate.
        cells = [meme.origin and meme.origin.label(column, item=1) for meme in memes]
        if _is_metadata(cells, memes):
            for number, (_, value, own) in enumerate(_by_value(column, cells, FEWEST_MEMES), 1):
                yield column, value if show_memes else f"value {number}", own


def _by_value(kind: str, values: Sequence[Hashable], fewest: int) -> Iterator[Slice]:
    for value, count in Counter(filter(None, values)).most_common(MOST_VALUES):
        if count >= fewest:
            rows = np.flatnonzero([each == value for each in values])
            yield kind, str(value)[:LONGEST_VALUE], rows


def _is_metadata(cells: Sequence[str | None], memes: Sequence[Meme]) -> bool:
    """Whether a column varies, and does not just repeat the text, picture, label or split."""
    if all(_is_content(cell, meme) for cell, meme in zip(cells, memes, strict=True) if cell):
        return False
    for part in ("label", "split"):
        own = [getattr(meme, part) for meme in memes]
        if len({*zip(cells, own, strict=True)}) == len({*cells}) == len({*own}):
            return False
    return len(set(cells)) > 1


def _is_content(cell: str, meme: Meme) -> bool:
    stem = meme.image and meme.image.stem
    return cell == meme.text or bool(stem and stem.casefold() in cell.casefold())


def _without_path(name: str) -> str:
    """An id is the picture's name if the manifest has none, and that may be a whole path."""
    path = PureWindowsPath(name)  # It reads the paths of every system.
    return path.name if path.root or name.startswith(("../", "~")) else name


def _find_label_errors(scores: Scores) -> list[dict[str, Any]]:
    """The scored memes for which another class is likelier than their label, most confident first.

    It compares calibrated probabilities, not predicted classes, since a threshold favours the rarer
    class.
    """
    design, [proba] = scores.design, scores.calibrated.proba
    y, classes = design.truth.y, design.dataset.classes
    of_label, suggested = proba[np.arange(len(y)), y], proba.argmax(1)
    return [
        {
            "id": (meme := design.memes[design.scored[row]]).id,
            "split": meme.split,
            "label": classes[y[row]],
            "suggested": classes[suggested[row]],
            "proba_of_label": float(of_label[row]),
            "image": meme.image and str(meme.image),
            "text": meme.text,
        }
        for row in np.argsort(of_label, kind="stable")
        if of_label[row] < proba[row].max()
    ]
