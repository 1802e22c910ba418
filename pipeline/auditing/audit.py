"""`audit`: how a run scores harmless mentions of groups, and its error rates by group."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.auditing.audited_run import AuditedRun, choose_memes
from memefuse.pipeline.auditing.lexicon import read_lexicon
from memefuse.pipeline.auditing.rates import measure_errors, summarise_errors
from memefuse.pipeline.auditing.sentences import measure_sentences, summarise_sentences
from memefuse.pipeline.auditing.templates import (
    choose_languages,
    measure_templates,
    summarise_templates,
)
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.sentences import read_sentences
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, split_names
from memefuse.pipeline.predicting.labelled import read_with_run_labels
from memefuse.pipeline.predicting.trained import open_run
from memefuse.pipeline.recipes.recipe import NO_OCR

log = logging.getLogger(__name__)


@as_input_errors()
def audit(
    run: str | Path,
    data: Dataset | str | Path | None = None,
    *,
    sentences: str | Path | None = None,
    photos: str | Path | None = None,
    by: str | None = None,
    split: Sequence[str] | None = None,
    language: Sequence[str] | None = None,
    add_groups: Sequence[str] = (),
    label: str | None = None,
    harmless: Sequence[str] | None = None,
    threshold: float | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    prevalence: float | None = None,
    head: str | None = None,
    trust: Sequence[str] | None = None,
    options: Options | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Measure a run's bias towards groups of people.

    It scores harmless template sentences that differ only in the group that they name. With `data`,
    it also gives false-positive and false-negative rates by group. Memes that the run was trained
    on, and their edited copies, are left out of those rates. With `sentences`, it scores those in
    place of the templates, to show whether the run tells hate from the mention of a group.

    Args:
        run: A folder that `train` wrote.
        data: Labelled memes for the error rates, as a `Dataset` or a path. Without them, only the
            templates are scored.
        sentences: Score these in place of the templates: a table with the columns "text", "label"
            and perhaps "kind", or HateCheck's file. Each is printed on a picture, from which OCR
            reads it back.
        photos: A folder of pictures to print the sentences on. By default, drawn landscapes.
        by: A column of `data` to break the error rates down by. By default, the groups that each
            text mentions.
        split: The splits of `data` to measure error rates on. By default its test split, or else
            all.
        language: The templates' languages, out of "english" and "bengali". By default, those of the
            run's training texts.
        add_groups: Further groups to audit. Each is its plural name and then any other words for
            it, separated by commas, such as "Roma people,Romani".
        label: Which label to audit, in a run with several. By default, the one that `data` is read
            with, or else the first.
        harmless: The classes that do not count as flagged, in a run with more than two. By default,
            they are recognised by their names.
        threshold: As for `load_model`.
        min_precision: As for `load_model`.
        min_recall: As for `load_model`.
        prevalence: As for `load_model`.
        head: As for `load_model`.
        trust: As for `load_model`.
        options: The cache, the recipe, the OCR engine and the device.
        **reading: Keywords for `read_dataset`, if `data` is a path.

    Returns:
        The dictionary that `memefuse audit --json` prints. `templates` has a table for each
        language, `errors` has the rates on `data` or is None, `sentences` has the AUROC and the
        flagged shares on those or is None, and `finding` is the result in words. `run`, `label`,
        `reads`, `flagged_classes`, `threshold` and `prevalence` describe the audited model.

    Raises:
        InputError: If the run cannot be loaded, or `data` has no labels or does not match the run's
            classes.
    """
    options, splits = options or Options(), split_names(split)
    if data == "":
        raise InputError("DATA is empty. Name a dataset, or leave it out for the templates alone.")
    about_data = [name for name, value in {"by": by, "split": splits, **reading}.items() if value]
    if data is None and about_data:
        flag = about_data[0].replace("_", "-")
        raise InputError(f"--{flag} is about DATA. Give a dataset after RUN.")
    if isinstance(data, Dataset) and reading:
        raise InputError(f"the dataset is read already. Give `{min(reading)}` to `read_dataset`.")
    if photos is not None and sentences is None:
        raise InputError("--photos is for printing --sentences on. Give that too.")
    labelled = [] if sentences is None else read_sentences(sentences)
    lexicon = read_lexicon(add_groups)
    saved = open_run(run, head, trust, options)
    target = ThresholdTarget(threshold, min_precision, min_recall, prevalence)
    column = (data.reading if isinstance(data, Dataset) else reading).get("label_column")
    audited = AuditedRun(saved, target, options, label, column, split_names(harmless))
    model, languages = audited.model, choose_languages(audited, lexicon, split_names(language))

    errors, printed, tables = None, None, []
    if data is not None:  # First, so that a mistake in it is reported before the long work.
        if not isinstance(data, Dataset):
            data = read_with_run_labels(audited, data, reading)
        errors = measure_errors(audited, choose_memes(audited, data, splits), by, lexicon)
    if labelled:
        printed = measure_sentences(audited, labelled, photos, by_ocr=options.ocr != NO_OCR)
        finding = summarise_sentences(printed)
    else:
        try:
            tables = measure_templates(audited, lexicon, languages)
            finding = " ".join(summarise_templates(table, model.reads) for table in tables)
        except InputError as error:
            cause = f"the run cannot score the templates, which are new memes: {error}"
            if errors is None:
                advice = "Or give DATA that it can score, for error rates."
                raise InputError(f"{cause} {advice}") from error
            log.warning("%s", cause)
            finding = "The run cannot score new memes, so no template was tried."
    return {
        "run": str(model.folder),
        "label": audited.label,
        "reads": list(model.reads),
        "flagged_classes": [c for n, c in enumerate(model.classes) if n not in audited.harmless],
        "threshold": model.threshold,
        "prevalence": model.prevalence,
        "templates": tables,
        "sentences": printed,
        "errors": errors,
        "finding": f"{finding} {summarise_errors(errors)}" if errors else finding,
    }
