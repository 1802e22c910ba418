"""Memes as a Python caller has them: paths, PIL images, and pairs of a picture and a text."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.loader import as_shown
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand

SPLIT = "new"

Picture = str | os.PathLike[str] | Image.Image
Given = Meme | Picture | tuple[Picture | None, str | None]


def as_meme(given: Given, number: int, scratch: Path) -> tuple[Meme, dict[str, Any]]:
    """The meme, and what must be otherwise in its prediction.

    The cache knows a picture by its bytes, so one that is only in memory is written to `scratch`.
    """
    if isinstance(given, Meme):
        return _with_text(given, given.text, {})
    picture: object
    picture, text = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    text = text if text == text else None  # pandas has NaN for no value.
    is_text = text is None or isinstance(text, str)
    if not (isinstance(picture, str | os.PathLike | Image.Image | None) and is_text):
        raise InputError(
            f"meme {number} is {repr(given)[:80]}. Give a path or a PIL image, alone or in a pair "
            "with its text."
        )
    meme, changes = Meme(str(number), SPLIT, None, None, None), dict[str, Any]()
    if isinstance(picture, Image.Image):
        try:
            as_shown(picture).save(path := scratch / f"{number}.png", compress_level=1)
            meme, changes = replace(meme, image=path), {"image": None}
        except ImageError as error:
            changes = {"error": str(error)}
    elif picture is not None:
        meme = replace(meme, id=os.fspath(picture), image=expand(Path(picture)).absolute())
    return _with_text(meme, text, changes)


def _with_text(
    meme: Meme, text: str | None, changes: dict[str, Any]
) -> tuple[Meme, dict[str, Any]]:
    if text and len(text) > LONGEST_TEXT:  # With neither part, it fails in any run.
        error = f"its text has over {LONGEST_TEXT:,} characters"
        return replace(meme, image=None, text=None), {
            "image": meme.image,
            **changes,
            "error": error,
        }
    return replace(meme, text=text and normalise_text(text)), changes
