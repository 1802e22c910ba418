"""The memes on which a variant and the labels disagree: its worst errors, and labels to check."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from memefuse.pipeline.data.dataset import is_outside, shown_text
from memefuse.pipeline.evaluation.scores import Scores
from memefuse.pipeline.report.html import make_card, previews
from memefuse.pipeline.stages.extraction import Extraction

ERRORS_SHOWN = 12


def worst_errors(scores: Scores, extracted: Extraction) -> Iterator[dict[str, Any]]:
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


def find_label_errors(scores: Scores) -> list[dict[str, Any]]:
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
