"""Converting what a `Model` accepts (paths, bytes, PIL images, pairs with a text) to a `Meme`."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.data.media.loader import as_shown
from memefuse.pipeline.data.media.source import ImageError, InMemory, Packed, Source, fetch
from memefuse.pipeline.data.sources import SPLIT
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand

Bytes = bytes | bytearray | memoryview
PictureInput = str | os.PathLike[str] | Bytes | Packed | Image.Image


class Given(NamedTuple):
    """A meme with a picture that any process can read, and overrides for its `Prediction`."""

    meme: Meme
    changes: dict[str, Any]

    def source(self) -> Source | None:
        return self.meme.image


MemeInput = Given | Meme | PictureInput | tuple[PictureInput | None, str | None]


def as_given(given: MemeInput, number: int) -> Given:
    if isinstance(given, Given):
        return given
    if isinstance(given, Meme):
        fetched = replace(given, image=given.image and fetch(given.image))
        return _with_text(fetched, given.text, {"image": given.image})
    picture: object
    picture, text = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    text = text if text == text else None  # pandas has NaN for no value.
    is_text = text is None or isinstance(text, str)
    if not (
        isinstance(picture, str | os.PathLike | Bytes | Packed | Image.Image | None) and is_text
    ):
        raise InputError(
            f"meme {number} is {repr(given)[:80]}. Give a path, bytes or a PIL image, alone or in "
            "a pair with its text."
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
    elif isinstance(picture, Bytes):
        meme = replace(meme, image=InMemory(bytes(picture), f"picture {number}"))
        changes = {"image": None}
    elif isinstance(picture, Packed):
        meme, changes = replace(meme, id=str(picture), image=fetch(picture)), {"image": picture}
    elif picture is not None:
        meme = replace(meme, id=os.fspath(picture), image=expand(Path(picture)).absolute())
    return _with_text(meme, text, changes)


def _with_text(meme: Meme, text: str | None, changes: dict[str, Any]) -> Given:
    if text and len(text) > LONGEST_TEXT:  # Without a picture or a text, it fails in any run.
        error = f"its text has over {LONGEST_TEXT:,} characters"
        changes = {"image": meme.image, **changes, "error": error}
        return Given(replace(meme, image=None, text=None), changes)
    return Given(replace(meme, text=text and normalise_text(text)), changes)
