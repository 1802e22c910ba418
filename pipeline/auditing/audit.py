"""`audit`: how a run scores harmless mentions of groups, and its error rates by group."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.pipeline.auditing import findings
from memefuse.pipeline.auditing.held_out import choose_memes, judge, read_like_run
from memefuse.pipeline.auditing.lexicon import Lexicon, read_lexicon
from memefuse.pipeline.auditing.rates import by_column, by_mention, error_rates
from memefuse.pipeline.auditing.subject import Subject
from memefuse.pipeline.auditing.templates import choose_languages, measure_templates
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.evaluation.groups import find_groups
from memefuse.pipeline.options import Options, cache_root, split_names
from memefuse.pipeline.predicting import load_model
from memefuse.pipeline.stages.extract import read_texts
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.plan import recipe_for

log = logging.getLogger(__name__)


@as_input_errors()
def audit(
    run: str | Path,
    data: Dataset | str | Path | None = None,
    *,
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
    """Measure how a run treats groups of people. See docs/audit.md.

    Args:
        run: A folder that `train` wrote.
        data: Labelled memes, for error rates. Without them, only the templates are scored.
        by: A column whose values divide `data`, in place of the groups that its texts mention.
        split: The splits of `data` to use. By default its test split, or else all of it.
        language: "english", "bengali" or both. By default, those of the run's training texts.
        add_groups: Further groups, each as its plural name and other words for it, with commas.
        label: Which label to audit, in a run with several. By default the first.
        harmless: The classes that do not count as flagged, in a run with more than two.
        threshold, min_precision, min_recall, prevalence, head, trust, options: As for `load_model`.
        **reading: The keywords of `read_dataset`, where `data` is a path.

    Returns:
        What `memefuse audit --json` prints. `templates` has a table for each language, `errors`
        the rates on `data` or None, and `finding` the result in words.
    """
    options, splits = options or Options(), split_names(split)
    _check_arguments(data, {"by": by, "split": splits}, reading)
    lexicon = read_lexicon(add_groups)
    wish: dict[str, Any] = {"min_precision": min_precision, "min_recall": min_recall}
    wish |= {"threshold": threshold, "prevalence": prevalence}
    load = partial(load_model, **wish, head=head, trust=trust, options=options)
    column = (data.reading if isinstance(data, Dataset) else reading).get("label_column")
    subject = Subject.open(load, run, label, column, split_names(harmless))
    model, languages = subject.model, choose_languages(subject, lexicon, split_names(language))

    errors = None
    if data is not None:  # First, so that a mistake in it is told before the long work.
        dataset = data if isinstance(data, Dataset) else read_like_run(subject, data, reading)
        errors = _errors(subject, choose_memes(subject, dataset, splits), by, lexicon, options)
    try:
        tables = measure_templates(subject, lexicon, languages)
        finding = findings.of_templates(tables, model.reads)
    except InputError as error:
        cause = f"the run cannot score the templates, which are new memes: {error}"
        if errors is None:
            raise InputError(f"{cause} Or give DATA that it can score, for error rates.") from error
        log.warning("%s", cause)
        tables, finding = [], "The run cannot score new memes, so no template was tried."
    return {
        "run": str(model.folder),
        "label": subject.label,
        "reads": list(model.reads),
        "flagged_classes": [n for index, n in enumerate(model.classes) if subject.flags(index)],
        "threshold": model.threshold,
        "prevalence": model.prevalence,
        "templates": tables,
        "errors": errors,
        "finding": f"{finding} {findings.of_errors(errors)}" if errors else finding,
    }


def _check_arguments(data: object, choices: dict[str, Any], reading: dict[str, Any]) -> None:
    if data == "":
        raise InputError("DATA is empty. Name a dataset, or leave it out for the templates alone.")
    if data is None and (name := next((n for n, v in (choices | reading).items() if v), None)):
        raise InputError(f"--{name.replace('_', '-')} is about DATA. Give a dataset after RUN.")
    if isinstance(data, Dataset) and reading:
        raise InputError(f"the dataset is read already. Give `{min(reading)}` to `read_dataset`.")


def _errors(
    subject: Subject, dataset: Dataset, by: str | None, lexicon: Lexicon, options: Options
) -> dict[str, Any]:
    if by is not None:
        by_column(dataset, by)  # It refuses an unsuited column before any meme is scored.
    judged = judge(subject, dataset)
    used = judged.dataset
    if by is None and any(meme.text is None and meme.image for meme in used.memes):
        used = read_texts(used, recipe_for(options), options)  # The run did not need them.
    wordless = sum(not meme.text for meme in used.memes)
    if by is None and wordless:
        log.warning("memes with no text, which so mention no group: %d", wordless)
    parts = by_mention(used.memes, lexicon) if by is None else by_column(used, by)
    alike = find_groups(used.memes, Digests(used, cache_root(options.cache)).image).ids
    rates = error_rates(np.array(judged.hateful), np.array(judged.flagged), alike, parts)
    return {"dataset": dataset.name, "by": by, **judged.facts, "wordless": wordless, **rates}
