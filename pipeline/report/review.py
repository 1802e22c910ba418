"""The review page of `predict`: the memes with the highest scores, and the reasons for each."""

from collections.abc import Iterable, Sequence

from memefuse.pipeline.report.gallery import card_of
from memefuse.pipeline.report.html import render
from memefuse.pipeline.report.tables import Record


def render_review(run: Record, highest: Iterable[Record], failures: Sequence[Record]) -> str:
    """`run` has its name, threshold, validation figures and tally. The others are predictions."""
    memes = [
        (card_of(each["id"], each["text"], each["image"], each["explanation"]), each)
        for each in highest
        if each["explanation"]
    ]
    return render("review.html", {**run, "memes": memes, "failures": failures})
