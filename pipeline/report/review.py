"""The review page, on which a person labels scored memes."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from memefuse.cache import digest_bytes, digest_json
from memefuse.pipeline.data.decisions import COLUMNS, meme_key
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.data.media.decoders import scan
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.loader import decode_image
from memefuse.pipeline.report.gallery import as_data_uri, make_card
from memefuse.pipeline.report.html import render
from memefuse.pipeline.report.tables import Record

# Pictures are scaled by area, so that the words on a tall screenshot stay legible. Loading time
# grows with the page's size, so the more pictures it has, the fewer pixels each one gets.
PICTURE_PIXELS, PAGE_PIXELS = 640**2, 2000 * 420**2
LONGEST_SIDE = 4000
QUALITY = 50


class Preview(NamedTuple):
    digest: str | None = None  # Of the picture's own bytes.
    uri: str | None = None
    size: tuple[int, int] | None = None


def render_review(run: Record, highest: Iterable[Record], failures: Sequence[Record]) -> str:
    """The page's HTML.

    Args:
        run: Its `name` (None for a ranking with no run), `threshold` and `tally`. It may have
            `classes`, the `question` that they answer, a `policy`, sentences on the
            `validation` and the `drift`, and whether the page `is_shuffled`.
        highest: Predictions, in the page's order. Copies share a `group`, and are shown
            together at the position of the first.
        failures: The `id` and the `error` of memes that have no score.
    """
    memes = list(highest)
    unset = dict.fromkeys(["question", "policy", "validation", "drift", "is_shuffled"])
    run = {**unset, "classes": BINARY_CLASSES, **run}
    groups: dict[object, list[dict[str, Any]]] = {}
    for index, (meme, preview) in enumerate(zip(memes, _previews(memes), strict=True)):
        card = make_card(meme["id"], meme["text"], preview.uri, meme["explanation"])
        score = _format_score(meme["proba"])
        shown = {
            "card": card,
            "size": preview.size,
            "said": meme,
            "data": _script_data(meme, preview),
        }
        groups.setdefault(meme.get("group", index), []).append(shown | {"score": score})
    choices = _shortcuts(run["classes"])
    data = {
        # Pages that ask the same question share their decisions.
        "question": digest_json([run["question"], sorted(run["classes"])])[:8],
        "classes": [name for name, _ in choices],
        "columns": COLUMNS,
        "groups": [[each["data"] for each in group] for group in groups.values()],
    }
    context = {
        "groups": [*groups.values()],
        "count": len(memes),
        "explained": sum(meme["explanation"] is not None for meme in memes),
        "has_marks": any(each["card"].marked for group in groups.values() for each in group),
        "choices": choices,
        "failures": failures,
        "data": data,
    }
    return render("review.html", {**run, **context}, script="review.js")


def _shortcuts(classes: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each class with its keyboard shortcuts, of which the page shows the first."""
    if len(classes) > 2:
        return [(name, [str(n)] if n < 10 else []) for n, name in enumerate(classes, 1)]
    return [(classes[1], ["H" if classes[1] == "hateful" else "Y", "1"]), (classes[0], ["N", "0"])]


def _format_score(score: float) -> str:
    """Four decimals below 0.01, where most probabilities lie if hate is rare."""
    return f"{score:.4f}" if 0 < score < 0.01 else f"{score:.2f}"


def _script_data(meme: Record, preview: Preview) -> Record:
    """What review.js needs to filter a meme, and to write its row of the CSV file."""
    image, source = meme["image"], meme["text_source"]
    return {
        "key": meme_key(preview.digest, meme["text"] if source == "given" else None),
        "score": float(_format_score(meme["proba"])),
        "predicted": meme["label_name"],
        "row": {
            "id": meme["id"],
            "image": str(image.absolute() if isinstance(image, Path) else image or ""),
            "text": meme["text"] or "",
            "text_source": source or "",
        },
    }


def _previews(memes: Sequence[Record]) -> list[Preview]:
    pictured = [index for index, meme in enumerate(memes) if meme["image"]]
    pixels = min(PICTURE_PIXELS, PAGE_PIXELS // max(1, len(pictured)))
    results = scan(partial(_preview, pixels), [memes[index]["image"] for index in pictured])
    previews = [Preview()] * len(memes)
    for index, (source, result) in zip(pictured, results, strict=True):
        # A text-only run also scores a meme whose picture is broken. Its path then identifies it.
        previews[index] = (
            Preview(digest_json(str(source))) if isinstance(result, ImageError) else result
        )
    return previews


def _preview(pixels: int, data: bytes, _: str, most_pixels: int) -> Preview:
    image = decode_image(data, None, most_pixels)
    scale = min(1, math.sqrt(pixels / math.prod(image.size)), LONGEST_SIDE / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    image = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=1.5)
    return Preview(digest_bytes(data), as_data_uri(image, QUALITY), (width, height))
