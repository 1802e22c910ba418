"""A meme's card in a page: its thumbnail, detected boxes, text, captions and sentiment."""

import base64
import io
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from memefuse.classifiers.words import cut_at
from memefuse.pipeline.data.dataset import Meme, is_outside, shown_text
from memefuse.pipeline.data.media.decoders import decode_in_worker
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.source import Source, read_source
from memefuse.pipeline.report.tables import Record

THUMBNAIL_SIDE = 360
MOST_BOXES = 6
LONGEST_TEXT = 600


@dataclass
class Card:
    id: str
    text: str | None
    picture: str | None  # A data URI.
    boxes: list[dict[str, Any]] = field(default_factory=list)  # In percent of the picture.
    facts: dict[str, str] = field(default_factory=dict)  # Captions and sentiment, by stage.
    marked: list[str] = field(default_factory=list)  # The words that raise its score.

    @property
    def pieces(self) -> list[str]:
        """The text, in which every second piece is a marked word."""
        return cut_at(self.text or "", self.marked)


def card_of(meme: Meme, found: Record) -> Card:
    """A meme's card. `found` has the stages' outputs: `captions`, `objects` and `sentiment`."""
    if is_outside(meme):
        return make_card(meme.id, shown_text(meme), None, None)
    return make_card(meme.id, meme.text, _thumbnail(meme.image) if meme.image else None, found)


def make_card(name: str, text: str | None, picture: str | None, found: Record | None) -> Card:
    """Like `card_of`, for a picture that is already a data URI."""
    text = text and text[:LONGEST_TEXT] + "…" * (len(text) > LONGEST_TEXT)
    if found is None:
        return Card(name, text, picture)
    card = Card(name, text, picture, facts=dict(found["captions"]))
    card.marked = [each["word"] for each in found.get("words") or ()]
    for each in found["objects"][:MOST_BOXES]:
        left, top, right, bottom = (100 * share for share in each["box"])
        box = {"left": left, "top": top, "width": right - left, "height": bottom - top}
        card.boxes.append({**box, "label": each["name"]})
    for stage, probabilities in found["sentiment"].items():
        likeliest = max(probabilities, key=probabilities.__getitem__)
        card.facts[stage] = f"{likeliest} ({probabilities[likeliest]:.0%})"
    return card


def _thumbnail(source: Source) -> str | None:
    try:
        image = decode_in_worker(read_source(source), str(source), THUMBNAIL_SIDE)
    except ImageError:
        return None
    return as_data_uri(image, 75)


def as_data_uri(image: Image.Image, quality: int) -> str:
    image.save(data := io.BytesIO(), "JPEG", quality=quality, optimize=True, comment=b"")
    return "data:image/jpeg;base64," + base64.b64encode(data.getvalue()).decode()
