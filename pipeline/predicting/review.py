"""Writing the HTML review page of `predict --report` and `rank --report`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.data.media.source import fetch
from memefuse.pipeline.data.tasks import TASK_CLASSES
from memefuse.pipeline.matching import group_copies
from memefuse.pipeline.matching.wording import given_text
from memefuse.pipeline.options import Options
from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.prediction import Explanation, Prediction
from memefuse.pipeline.predicting.shortlist import MOST_REVIEWED, Shortlist
from memefuse.pipeline.predicting.words import Words
from memefuse.pipeline.report.review import render_review
from memefuse.pipeline.runs.output_files import open_target

MOST_EXPLAINED = 100  # One explanation runs the text models once for each word.


def write_ranking_page(
    page: Path,
    memes: Sequence[Meme],
    scores: Sequence[float | None],
    errors: Mapping[int, str],
    read_by_ocr: Collection[int],
    policy: str | None,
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
        policy: The name of the policy file, if there was one.
        options: The cache and the device, for the features that group copies on the page.
        shuffle: Show a random sample, and not the highest scores first.
        weigh_words: Given a row, finds the words that raise its score.
    """
    shortlist = Shortlist(BINARY_CLASSES, shuffle)
    for row, (meme, score) in enumerate(zip(memes, scores, strict=True)):
        source = "ocr" if row in read_by_ocr else None if meme.text is None else "given"
        if score is not None:
            prediction = Prediction(
                meme.id, float(score), None, None, None, None, meme.text, source
            )
            shortlist.add(row, prediction)
    ranked = shortlist.ranked()
    for row in [*ranked][:MOST_EXPLAINED]:
        ranked[row] = replace(ranked[row], explanation=Explanation(words=weigh_words(row)))
    failures = [{"id": memes[row].id, "error": errors[row]} for row in sorted(errors)]
    tally = {"scored": len(memes) - len(errors), "failed": len(errors)}
    ranking: dict[str, Any] = {"name": None, "threshold": None, "policy": policy, "tally": tally}
    ranking["is_shuffled"] = shuffle
    _write(page, ranking, _fetch_some(memes, ranked), ranked, failures[:MOST_REVIEWED], options)


def write_run_page(
    page: Path,
    model: Model,
    memes: Sequence[Meme],
    shortlist: Shortlist,
    failures: Sequence[Prediction],
    tally: Mapping[str, Any],
) -> None:
    """Write the page of `predict`.

    Args:
        page: The file to write.
        model: The model, once it has scored all the memes.
        memes: In the input's order.
        shortlist: The predictions to show.
        failures: The failed predictions to list.
        tally: The fields of the `Tally`.
    """
    task = next(iter(model.tasks), model.folder.name.removeprefix("task-"))
    run = {
        "name": model.folder.name,
        "classes": model.classes,
        "question": task if model.classes == TASK_CLASSES else None,
        "threshold": model.threshold,
        "validation": model.describe_threshold(),
        "drift": model.drift_warning(),  # Taken before explaining, which scores some memes again.
        "tally": tally,
        "is_shuffled": shortlist.is_shuffled,
    }
    chosen = _fetch_some(memes, ranked := shortlist.ranked())
    ranked |= _explain_first(model, chosen, ranked)
    _write(page, run, chosen, ranked, [*map(vars, failures)], model.options)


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


def _with_original_source(meme: Meme, prediction: Prediction) -> Prediction:
    """Mark text that an earlier review saved from OCR as OCR's, so the meme keeps its identity."""
    was_read = meme.text is not None and given_text(meme) is None
    return replace(prediction, text_source="ocr") if was_read else prediction


def _write(
    page: Path,
    run: Mapping[str, Any],
    memes: Mapping[int, Meme],
    ranked: Mapping[int, Prediction],
    failures: Sequence[Mapping[str, Any]],
    options: Options,
) -> None:
    ranked = {
        row: _with_original_source(memes[row], prediction) for row, prediction in ranked.items()
    }
    # Leave out OCR's texts: those of a mirrored picture or a screenshot would hide a copy.
    given = {
        row: prediction.text
        for row, prediction in ranked.items()
        if prediction.text_source == "given"
    }
    groups = group_copies([replace(memes[row], text=given.get(row)) for row in ranked], options)
    shown = [
        {**asdict(prediction), "image": memes[row].image, "group": group}
        for (row, prediction), group in zip(ranked.items(), groups.tolist(), strict=True)
    ]
    html = render_review(run, shown, failures)
    with open_target(page) as file:
        file.write(html)
