"""Writing an ablation's results: its tables, its plots and its page."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.ablation.details import details
from memefuse.pipeline.ablation.results import Comparison, Result
from memefuse.pipeline.data.media.source import file_of
from memefuse.pipeline.report import plots, tables
from memefuse.pipeline.report.html import render
from memefuse.pipeline.report.interaction import interaction_tables
from memefuse.pipeline.report.latex import as_latex
from memefuse.pipeline.report.summary import summarise, train_command
from memefuse.pipeline.report.tables import Record
from memefuse.pipeline.runs import ablation_folder as files
from memefuse.pipeline.runs.predictions import PredictedRows, predictions_csv

MOST_MATRICES = 3  # Transfer matrices: those of the top-ranked variants, and the baseline's.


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
    best, command = tables.recommended(public), train_command(public)
    texts = {
        files.RESULTS_FILE: tables.as_csv(rows, files.COLUMNS),
        "results.md": tables.as_markdown(table, public["summary"], f"To train it: {command}"),
        "results.tex": as_latex(tables.score_table(public, rows, compact=True)),
    }
    interaction = interaction_tables(public, rows)
    texts["results.md"] += "".join(f"\n{tables.as_markdown(own)}" for own in interaction.values())
    study, predictions = comparison.first, {}
    if len(comparison.studies) > 1:
        template, plotted = "suite.html", f"mean {metric}"
        context, drawn = _transfer(public, metric)
        if matrix := context["transfer"]:
            texts[files.TRANSFER_FILE] = tables.as_csv(record["transfer"], files.TRANSFER_COLUMNS)
            texts["results.md"] += f"\n{tables.as_markdown(matrix)}"
            texts["results.tex"] += f"\n{as_latex(matrix)}"
    else:
        template, plotted = "report.html", metric
        context, drawn = details(study, best, memes)
        as_id = str if memes else tables.without_path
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
        narrow, svgs["wide differences"] = plots.differences(ran, plotted)
        drawn, svgs["differences"] = {"differences": narrow, **drawn}, narrow.svg
    context |= {"record": public, "metric": metric, "ran": ran, "table": table, "svgs": svgs}
    context |= {"summary": summarise(public), "recommended": best, "command": command}
    context |= {"interaction": interaction}
    context |= {"files": [*texts], "shown_figure": tables.shown, "plots_folder": files.PLOTS}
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
