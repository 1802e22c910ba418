"""Self-contained HTML pages from the templates in `parts/`, and the cards that show their memes."""

import base64
import io
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from memefuse.cache import digest_bytes, digest_json
from memefuse.classifiers.words import cut_at
from memefuse.pipeline.data.media.decoders import scan
from memefuse.pipeline.data.media.loader import decode_image, examine
from memefuse.pipeline.data.media.parts import Part
from memefuse.pipeline.data.media.source import Source
from memefuse.pipeline.data.table import group_by
from memefuse.pipeline.report.tables import Record

PARTS = Path(__file__).parent / "parts"
# Pictures are scaled by area, so that the words on a tall screenshot stay legible. Loading time
# grows with the page's size, so the more pictures it has, the fewer pixels each one gets.
PICTURE_PIXELS, PAGE_PIXELS = 640**2, 2000 * 420**2
LONGEST_SIDE = 4000
QUALITY = 50
MOST_BOXES, LONGEST_TEXT = 6, 600
HEADING = re.compile(r'<h2 id="([\w-]+)">(.*?)</h2>')  # A section's anchor, and its title as HTML.


class Preview(NamedTuple):
    digest: str | None = None  # Of the picture's own bytes.
    uri: str | None = None
    size: tuple[int, int] | None = None
    whole: "Preview | None" = None  # If this shows only a part of the picture.


def render(name: str, context: Mapping[str, Any], scripts: Sequence[str] = ()) -> str:
    """Render the template `name`, inlining these files as one script. The page may run no other."""
    source = "\n".join((PARTS / script).read_text(encoding="utf-8") for script in scripts)
    digest = base64.b64encode(sha256(source.encode()).digest()).decode()
    context = {**context, "script": {"source": source, "digest": digest} if scripts else None}
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # Few commands need it.

    environment = Environment(
        loader=FileSystemLoader(PARTS), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["figure"] = lambda value: "\u2013" if value is None else f"{value:.3f}"
    environment.filters["headings"] = HEADING.findall
    template = environment.get_template(name)
    page = template.render(context, font=None)
    return template.render(context, font=font) if (font := font_for(page)) else page


def font_for(text: str) -> str | None:
    """A font to embed, in base 64, if the text has Bengali. Many Linux machines have none."""
    if not re.search("[\u0980-\u09ff]", text):
        return None
    return base64.b64encode((PARTS / "NotoSansBengali.woff2").read_bytes()).decode()


def make_card(name: str, text: str | None, picture: str | None, found: Record | None) -> Record:
    """What `card.html` shows of a meme. `picture` is a data URI.

    `found` has the stages' `captions`, `objects` and `sentiment`, and perhaps the `words` to mark.
    """
    found = found or {}
    boxes, facts = [], dict(found.get("captions", {}))
    for each in found.get("objects", [])[:MOST_BOXES]:
        left, top, right, bottom = (100 * share for share in each["box"])
        box = {"left": left, "top": top, "width": right - left, "height": bottom - top}
        boxes.append({**box, "label": each["name"]})
    for stage, probabilities in found.get("sentiment", {}).items():
        likeliest = max(probabilities, key=probabilities.__getitem__)
        facts[stage] = f"{likeliest} ({probabilities[likeliest]:.0%})"
    marked = [each["word"] for each in found.get("words") or ()]
    card = {"id": name, "picture": picture, "boxes": boxes, "facts": facts, "marked": marked}
    return card | make_quote(text, marked)


def make_quote(text: str | None, marked: Sequence[str]) -> dict[str, Any]:
    """The start of a `text`, and its `pieces`, of which every second is a marked word."""
    text = text and text[:LONGEST_TEXT] + "…" * (len(text) > LONGEST_TEXT)
    return {"text": text, "pieces": cut_at(text or "", marked)}


def previews(images: Sequence[Source | None], parts: Sequence[Part | None] = ()) -> list[Preview]:
    """Each picture, or that part of it, small enough for a page that holds them all."""
    pictured = {index: image for index, image in enumerate(images) if image}
    pixels = min(PICTURE_PIXELS, PAGE_PIXELS // max(1, len(pictured) + sum(map(bool, parts))))
    found = [Preview()] * len(images)
    for part, own in group_by(pictured, lambda index: parts[index] if parts else None).items():
        results = scan(partial(_preview, pixels, part), [pictured[index] for index in own])
        for index, (source, shown) in zip(own, results, strict=True):
            # A text-only run also scores a meme whose picture is broken. Its path identifies it.
            found[index] = (
                shown if isinstance(shown, Preview) else Preview(digest_json(str(source)))
            )
    return found


def _preview(pixels: int, part: Part | None, data: bytes, _: str, most_pixels: int) -> Preview:
    whole = None
    if part:
        frames = sorted(own for own in examine(data, most_pixels).parts if not own.box)
        small = [_shrink(decode_image(data, None, most_pixels, own), pixels) for own in frames]
        whole = _as_preview(_side_by_side(small), pixels)
    shown = _as_preview(decode_image(data, None, most_pixels, part), pixels)
    return shown._replace(digest=digest_bytes(data), whole=whole)


def _side_by_side(frames: Sequence[Image.Image]) -> Image.Image:
    columns, (width, height) = math.ceil(math.sqrt(len(frames))), frames[0].size
    sheet = Image.new("RGB", (columns * width, math.ceil(len(frames) / columns) * height), "white")
    for index, frame in enumerate(frames):
        sheet.paste(frame, (index % columns * width, index // columns * height))
    return sheet


def _shrink(image: Image.Image, pixels: int) -> Image.Image:
    scale = min(1, math.sqrt(pixels / math.prod(image.size)), LONGEST_SIDE / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=1.5)


def _as_preview(image: Image.Image, pixels: int) -> Preview:
    image = _shrink(image, pixels)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=QUALITY, optimize=True, comment=b"")
    uri = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    return Preview(None, uri, image.size)
