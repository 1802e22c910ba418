"""Converting what `Model.predict` accepts (paths, PIL images, pairs with a text) to a `Meme`."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.loader import as_shown
from memefuse.pipeline.data.media.source import InMemory, Packed, fetch
from memefuse.pipeline.data.sources import SPLIT
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand

Picture = str | os.PathLike[str] | Packed | Image.Image
MemeInput = Meme | Picture | tuple[Picture | None, str | None]


def as_meme(given: MemeInput, number: int) -> tuple[Meme, dict[str, Any]]:
    """The meme, with a picture that any process can read, and overrides for its `Prediction`."""
    if isinstance(given, Meme):
        fetched = replace(given, image=given.image and fetch(given.image))
        return _with_text(fetched, given.text, {"image": given.image})
    picture: object
    picture, text = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    text = text if text == text else None  # pandas has NaN for no value.
    is_text = text is None or isinstance(text, str)
    if not (isinstance(picture, str | os.PathLike | Packed | Image.Image | None) and is_text):
        raise InputError(
            f"meme {number} is {repr(given)[:80]}. Give a path or a PIL image, alone or in a pair "
            "with its text."
        )
    meme, changes = Meme(str(number), SPLIT, None, None, None), dict[str, Any]()
    if isinstance(picture, Image.Image):
        try:
            # The cache's key is a digest of the picture's bytes.
            as_shown(picture).save(file := io.BytesIO(), "PNG", compress_level=1)
            meme = replace(meme, image=InMemory(file.getvalue(), f"picture {number}"))
            changes = {"image": None}
        except ImageError as error:
            changes = {"error": str(error)}
    elif isinstance(picture, Packed):
        meme, changes = replace(meme, id=str(picture), image=fetch(picture)), {"image": picture}
    elif picture is not None:
        meme = replace(meme, id=os.fspath(picture), image=expand(Path(picture)).absolute())
    return _with_text(meme, text, changes)


def _with_text(
    meme: Meme, text: str | None, changes: dict[str, Any]
) -> tuple[Meme, dict[str, Any]]:
    if text and len(text) > LONGEST_TEXT:  # Without a picture or a text, it fails in any run.
        error = f"its text has over {LONGEST_TEXT:,} characters"
        return replace(meme, image=None, text=None), {
            "image": meme.image,
            **changes,
            "error": error,
        }
    return replace(meme, text=text and normalise_text(text)), changes
