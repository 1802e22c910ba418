"""The memes whose labels are likeliest to be wrong, by a model that was not trained on them."""

from typing import Any

import numpy as np

from memefuse.pipeline.evaluation.scores import Scores


def find_suspects(scores: Scores) -> list[dict[str, Any]]:
    """The scored memes for which another class is likelier than their label, the surest first.

    It goes by the calibrated probabilities, since a threshold favours the rarer class.
    """
    design, [proba] = scores.design, scores.model.proba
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
