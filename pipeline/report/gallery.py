"""Memes as cards: the picture with its boxes, the text, the captions and the sentiment."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from memefuse.cache.store import read_spec
from memefuse.classifiers.blocks import CAPTION
from memefuse.features.regions.base import RegionSource
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.images import ImageError, decode_image
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.stages.extract import CachedFeatures

SIDE = 360
MOST_BOXES = 6
LONGEST_TEXT = 600


@dataclass
class Card:
    id: str
    text: str | None
    picture: str | None  # A data URI.
    boxes: list[dict[str, Any]] = field(default_factory=list)  # In percent of the picture.
    facts: dict[str, str] = field(default_factory=dict)  # What each stage made of it.


def make_card(meme: Meme, row: int, cached: CachedFeatures) -> Card:
    """It shows what the stages of `cached` have stored for the meme, and computes nothing."""
    text = meme.text and meme.text[:LONGEST_TEXT] + "…" * (len(meme.text) > LONGEST_TEXT)
    card = Card(meme.id, text, _thumbnail(meme.image) if meme.image else None)
    for name in cached.results:
        stage = cached.stages[name]
        classes = (read_spec(stage.store.folder) or {}).get("provenance", {}).get("classes")

        def read(column: str, name: str = name) -> Any:
            return cached.read(Feature(name, column), [row])[0]

        if isinstance(stage.extractor, RegionSource) and not card.boxes:
            corners = 100 * read("boxes") / np.tile(read("size"), 2)
            for (left, top, right, bottom), kind in zip(
                corners[:MOST_BOXES], read("classes"), strict=False
            ):
                label = classes[kind] if classes and 0 <= kind < len(classes) else ""
                box = {"left": left, "top": top, "width": right - left, "height": bottom - top}
                card.boxes.append({**box, "label": label})
        elif CAPTION in stage.extractor.details:
            card.facts[name] = str(read(CAPTION))
        elif "logits" in stage.extractor.vectors and classes:
            shares = softmax(read("logits"))
            card.facts[name] = f"{classes[shares.argmax()]} ({shares.max():.0%})"
    return card


def _thumbnail(path: Path) -> str | None:
    try:
        image = decode_image(path.read_bytes(), str(path))
    except (ImageError, OSError):
        return None
    image.thumbnail((SIDE, SIDE))
    image.info.clear()  # A file's comments are no part of the picture.
    image.save(data := io.BytesIO(), "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(data.getvalue()).decode()
