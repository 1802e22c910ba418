"""A meme's views: its frames and panels, each with its words, and the windows of a long text.

The first view has all of the meme that fits into one. An ordinary still meme has no other.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import regex

from memefuse.pipeline.data.dataset import with_post
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.data.media.parts import Part
from memefuse.pipeline.data.text import same_words
from memefuse.pipeline.stages.keys import Failure, View

MOST_VIEWS = 96
TOO_MANY_VIEWS = "it has more frames, panels or words than are read"

# Views must not depend on a model, so tokens are estimated. SigLIP's 64 are about LONGEST of these.
TOKEN = regex.compile(r"\p{Latin}{1,5}|[\p{L}\p{M}]{1,2}|\S")
WORD = regex.compile(r"\S{1,24}")  # Some scripts have no spaces.
LONGEST = 60
# A window has about one meme's words, since harmless ones around them dilute them. It is as wide as
# a model can read only if there would be too many.
WIDTHS, OVERLAP = (28, LONGEST), 14

Words = str | Failure | None
Printed = Mapping[Part, Words]  # The words of each of a picture's parts, its first part first.


def views_of(row: int, printed: Printed, post: str | None) -> tuple[list[View], bool]:
    """The views of the meme in this row, and whether it has more than those."""
    first, whole = next(iter(printed)), all_words(printed)
    if post and not isinstance(whole, Failure):
        views = [View(row, first, with_post(whole, post))]
        apart = [View(row, first, post, "the post")]
    else:
        views, apart = [View(row, first, whole)], []
    apart = [*(View(row, part, text) for part, text in printed.items()), *apart]
    views += [view for view in apart if view[:3] != views[0][:3]]
    long = [view for view in apart if is_long(view.text) and not _is_divided(view, printed)]
    long = [view for at, view in enumerate(long) if all(view.text != v.text for v in long[:at])]
    for width in WIDTHS:
        windows = [
            view._replace(text=text, words=f"{name} of {view.words}" if view.words else name)
            for view in long
            for name, text in find_windows(str(view.text), width).items()
        ]
        if len(views) + len(windows) <= MOST_VIEWS:
            return views + windows, False
    return (views + windows)[:MOST_VIEWS], True


def _is_divided(view: View, printed: Printed) -> bool:
    """Whether panels above each other hold its words. Any side by side may cut its lines."""
    inner = (part for part, text in printed.items() if view.part.holds(part) and text != view.text)
    spans = [part.box[1::2] for part in inner if part.box]
    return not view.words and any(2 * upper[1] < sum(lower) for upper in spans for lower in spans)


def all_words(printed: Printed) -> Words:
    """All the words of a picture: those of its frames in turn, without repeats."""
    texts = [printed[part] for part in sorted(p for p in printed if not p.box)]
    kept: list[str] = []
    for text in texts:
        if not isinstance(text, str):
            return text
        if text and not any(text == own or same_words(text, own) for own in kept):
            kept.append(text)
    return "\n".join(kept)


def is_long(text: Words) -> bool:
    """Whether models would cut it. One that is too long for a meme fails instead."""
    is_text = isinstance(text, str) and LONGEST < len(text) <= LONGEST_TEXT
    return is_text and len(TOKEN.findall(text)) > LONGEST


def find_windows(text: str, width: int) -> dict[str, str]:
    """A long text's overlapping windows of so many tokens, by name."""
    words = [*WORD.finditer(text)]
    bounds = np.array([0, *accumulate(len(TOKEN.findall(word[0])) for word in words)])
    last = int(bounds[-1]) - width
    starts = np.linspace(0, last, math.ceil(last / (width - OVERLAP)) + 1)
    # Only whole words, and at least one.
    firsts = np.minimum(bounds.searchsorted(starts), len(words) - 1)
    ends = np.clip(bounds.searchsorted(starts + width), firsts + 1, len(words))
    return {
        f"words {first + 1} to {end}": text[words[first].start() : words[end - 1].end()]
        for first, end in zip(firsts.tolist(), ends.tolist(), strict=True)
    }


def number_views(by_meme: Mapping[int, Sequence[View]], count: int) -> dict[int, View]:
    """Views by row: a first one in its meme's row, and the others after all `count` memes."""
    further = (view for views in by_meme.values() for view in views[1:])
    return {row: views[0] for row, views in by_meme.items()} | dict(enumerate(further, count))


def describe_view(view: View, views: Sequence[View]) -> dict[str, Any]:
    """One of a meme's `views`, as `Prediction.view` has it."""
    frame, box, _ = view.part
    panels = [*dict.fromkeys(own.part for own in views if own.part.box and own.part.frame == frame)]
    names = [
        None if frame is None else f"frame {frame + 1}",
        f"panel {panels.index(view.part) + 1}" if box else None,
        view.words,
    ]
    name = ", ".join(filter(None, names)) or ("the whole" if view is views[0] else "the picture")
    text = view.text if isinstance(view.text, str) else None
    return {"name": name, "of": len(views), "frame": frame, "box": box and [*box], "text": text}
