"""Likely label errors, found from held-out predictions."""

from typing import Any

import numpy as np

from memefuse.pipeline.evaluation.scores import Scores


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
