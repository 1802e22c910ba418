"""Writing the HTML review page of `--report`, for `predict`, `rank` and `inspect`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from memefuse.cache import digest_bytes
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.agreement import count_votes
from memefuse.pipeline.data.dataset import is_outside, manifest_paths, shown_text
from memefuse.pipeline.data.decisions import meme_key
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.source import fetch, read_source
from memefuse.pipeline.data.questions import (
    HATEFUL,
    answered_by,
    classes_question,
    is_from_decisions,
    is_recoded,
)
from memefuse.pipeline.data.wording import given_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.matching import group_copies
from memefuse.pipeline.options import Options
from memefuse.pipeline.ownership import REVIEW
from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.prediction import Explanation, Prediction
from memefuse.pipeline.predicting.shortlist import MOST_REVIEWED, Shortlist
from memefuse.pipeline.predicting.words import Words
from memefuse.pipeline.report.earlier_decisions import EarlierDecisions
from memefuse.pipeline.report.review import render_review
from memefuse.pipeline.runs.output_files import check_target, open_target

MOST_EXPLAINED = 100  # One explanation runs the text models once for each word.


def write_ranking_page(
    page: Path,
    memes: Sequence[Meme],
    scores: Sequence[float | None],
    errors: Mapping[int, str],
    read_by_ocr: Collection[int],
    earlier: EarlierDecisions | None,
    options: Options,
    shuffle: bool = False,
    weigh_words: Callable[[int], Words | None] = lambda _: None,
) -> None:
    """Write the page of `rank`.

    Args:
        page: The file to write.
        memes: In the input's order, with OCR's text filled in.
        scores: Each meme's ranking score, which is not a probability. None if it failed.
        errors: Why each of those failed, by its row.
        read_by_ocr: The rows whose text OCR read.
        earlier: The page's question and its decisions so far. By default, hate and none.
        options: The cache and the device, for the features that group copies on the page.
        shuffle: Show a random sample, and not the highest scores first.
        weigh_words: Given a row, finds the words that raise its score.
    """
    earlier = EarlierDecisions((), HATEFUL) if earlier is None else earlier
    shortlist = Shortlist(BINARY_CLASSES, shuffle, spare=len(earlier))
    for row, (meme, score) in enumerate(zip(memes, scores, strict=True)):
        source = "ocr" if row in read_by_ocr else None if meme.text is None else "given"
        if score is not None:
            prediction = Prediction(
                meme.id, float(score), None, None, None, None, meme.text, source
            )
            shortlist.add(row, prediction)
    ranked = _in_page_order(memes, shortlist, earlier)
    for row in [*ranked][:MOST_EXPLAINED]:
        ranked[row] = replace(ranked[row], explanation=Explanation(words=weigh_words(row)))
    failures = [{"id": memes[row].id, "error": errors[row]} for row in sorted(errors)]
    tally = {"scored": len(memes) - len(errors), "failed": len(errors)}
    ranking = {"name": None, "threshold": None, "tally": tally, "is_shuffled": shuffle}
    shown = _as_shown(_fetch_some(memes, ranked), ranked, options)
    _write(page, render_review(ranking, shown, failures[:MOST_REVIEWED], earlier))


def write_run_page(
    page: Path,
    model: Model,
    memes: Sequence[Meme],
    shortlist: Shortlist,
    failures: Sequence[Prediction],
    tally: Mapping[str, Any],
    earlier: EarlierDecisions,
) -> None:
    """Write the page of `predict`.

    Args:
        page: The file to write.
        model: The model, once it has scored all the memes.
        memes: In the input's order.
        shortlist: The predictions to show.
        failures: The failed predictions to list.
        tally: The fields of the `Tally`.
        earlier: The page's question and its decisions so far.
    """
    run = {
        "name": model.folder.name,
        "classes": model.classes,
        "threshold": model.threshold,
        "validation": model.describe_threshold(),
        "drift": model.drift_warning(),  # Taken before explaining, which scores some memes again.
        "tally": tally,
        "is_shuffled": shortlist.is_shuffled,
    }
    chosen = _fetch_some(memes, ranked := _in_page_order(memes, shortlist, earlier))
    ranked |= _explain_first(model, chosen, ranked)
    shown = _as_shown(chosen, ranked, model.options)
    _write(page, render_review(run, shown, [*map(vars, failures)], earlier))


def write_disputes_page(report: str | Path, dataset: Dataset) -> int:
    """Write a page of the memes on which moderators disagree, ties first. Returns their number."""
    page = check_target(report, "--report", (), REVIEW)
    assert page is not None
    if not is_from_decisions(dataset):
        raise InputError(
            f"{dataset.path}: --report shows the memes on which moderators disagree. "
            "Give the files that the review page saved as DATA."
        )
    if is_recoded(dataset):
        raise InputError("--report shows the labels as they were saved. Leave out --hateful.")
    question = answered_by(dataset) or classes_question(dataset.classes)
    earlier = EarlierDecisions(manifest_paths(dataset), question)
    disputed = [row for row, meme in enumerate(dataset.memes) if len({*meme.votes}) > 1]
    disputed.sort(key=lambda row: dataset.memes[row].label is not None)
    memes = _fetch_some(dataset.memes, disputed[:MOST_REVIEWED])
    shown = [
        _record(meme, Prediction(meme.id, None, None, None, None, None, meme.text, "given"))
        for meme in memes.values()
    ]
    run = {"name": None, "tally": None, "classes": dataset.classes}
    _write(page, render_review(run | {"votes": count_votes(dataset.memes)}, shown, (), earlier))
    return len(shown)


def _in_page_order(
    memes: Sequence[Meme], shortlist: Shortlist, earlier: EarlierDecisions
) -> dict[int, Prediction]:
    """The shortlist, in which a random sample has the memes with a label last, or not at all."""
    ranked = shortlist.ranked()
    if not (shortlist.is_shuffled and len(earlier)):
        return ranked
    labelled = set()
    for row in sorted(ranked):  # A container is cheap to read only in its own order.
        with suppress(ImageError):
            image, text = memes[row].image, _given_text(memes[row], ranked[row])
            digest = digest_bytes(read_source(image)) if image else None
            if earlier.labelled_keys(meme_key(digest, text), text):
                labelled.add(row)
    return {row: ranked[row] for row in sorted(ranked, key=labelled.__contains__)[: shortlist.most]}


def _fetch_some(memes: Sequence[Meme], rows: Collection[int]) -> dict[int, Meme]:
    """The memes of these rows, with their pictures read once, in the dataset's order."""
    images = {row: fetch(image) for row in sorted(rows) if (image := memes[row].image)}
    return {row: replace(memes[row], image=images.get(row)) for row in rows}


def _explain_first(
    model: Model, memes: Mapping[int, Meme], ranked: Mapping[int, Prediction]
) -> dict[int, Prediction]:
    """The first predictions on the page, scored again with explanations."""
    first = Shortlist(model.classes, most=MOST_EXPLAINED)
    for place, (row, prediction) in enumerate(ranked.items()):
        first.add(row, replace(prediction, proba=-place))
    rows = sorted(row for row in first.ranked() if not ranked[row].explanation)
    again = zip(rows, model.predict_many([memes[row] for row in rows], explain=True), strict=True)
    return {
        row: replace(ranked[row], explanation=prediction.explanation) for row, prediction in again
    }


def _given_text(meme: Meme, prediction: Prediction) -> str | None:
    """The text that came with a meme. OCR's is none, even if an earlier page saved it."""
    return given_text(meme) if prediction.text_source == "given" else None


def _as_shown(
    memes: Mapping[int, Meme], ranked: Mapping[int, Prediction], options: Options
) -> list[dict[str, Any]]:
    # Leave out OCR's texts: those of a mirrored picture or a screenshot would hide a copy.
    given = [replace(memes[row], text=_given_text(memes[row], ranked[row])) for row in ranked]
    return [
        _record(memes[row], ranked[row]) | {"group": group}
        for row, group in zip(ranked, group_copies(given, options).tolist(), strict=True)
    ]


def _record(meme: Meme, prediction: Prediction) -> dict[str, Any]:
    record = asdict(prediction) | {"image": meme.image, "is_outside": is_outside(meme)}
    if _given_text(meme, prediction) is None:
        record["text_source"] = None if prediction.text is None else "ocr"
    if is_outside(meme):  # What was read from the picture shows it too.
        record["explanation"] = None
        if shown_text(meme) is None:
            record["text"] = record["text_source"] = None
    return record


def _write(page: Path, html: str) -> None:
    with open_target(page) as file:
        file.write(html)
