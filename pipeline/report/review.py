"""The review page of `predict`: the memes with the highest scores, and the reasons for each."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from memefuse.pipeline.report.gallery import card_of
from memefuse.pipeline.report.html import render

if TYPE_CHECKING:
    from memefuse.pipeline.predicting import Model, Prediction, Tally


def render_review(
    model: "Model",
    highest: Iterable["Prediction"],
    failures: Sequence["Prediction"],
    tally: "Tally",
) -> str:
    memes = [
        (card_of(each.id, each.text, each.image, each.explanation), each)
        for each in highest
        if each.explanation
    ]
    context = {"model": model, "held": model.validation, "tally": tally}
    return render("review.html", {**context, "memes": memes, "failures": failures})
