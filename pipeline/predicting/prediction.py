"""What a `Model` takes, as paths, bytes or PIL images, and the `Prediction` that it gives."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.data.media.loader import encode_image
from memefuse.pipeline.data.media.source import FailedFetch, ImageError, InMemory, Packed, Source
from memefuse.pipeline.data.sources import SPLIT
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand
from memefuse.pipeline.stages.extraction import Findings

Bytes = bytes | bytearray | memoryview
PictureInput = str | os.PathLike[str] | Bytes | Packed | Image.Image
MemeInput = Meme | PictureInput | tuple[PictureInput | None, str | None]


class Upload(InMemory):
    """A picture that was given as bytes or as a PIL image, and that no prediction keeps."""


def as_meme(given: MemeInput, number: int, post: str | None = None) -> Meme:
    if isinstance(given, Meme):
        return replace(given, text=_normalised(given.text), post=_normalised(given.post))
    picture: object
    picture, text = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    text, post = (own if own == own else None for own in (text, post))  # pandas has NaN for none.
    if not isinstance(post, str | None):
        raise InputError(f"the post is {repr(post)[:80]}. Give a text.")
    is_picture = isinstance(picture, str | os.PathLike | Bytes | Packed | Image.Image | None)
    if not (is_picture and isinstance(text, str | None)):
        raise InputError(
            f"meme {number} is {repr(given)[:80]}. Give a path, bytes or a PIL image, alone or in "
            "a pair with its text."
        )
    meme = Meme(str(number), SPLIT, None, _normalised(text), None, post=_normalised(post) or None)
    name = f"picture {number}"
    if isinstance(picture, Image.Image):
        try:  # The cache's key is a digest of the picture's bytes.
            picture = encode_image(picture)
        except ImageError as error:
            return replace(meme, image=FailedFetch(Upload(b"", name), OSError(str(error))))
    if isinstance(picture, Bytes):
        return replace(meme, image=Upload(bytes(picture), name))
    if isinstance(picture, str | os.PathLike):
        return replace(meme, id=os.fspath(picture), image=expand(Path(picture)).absolute())
    return replace(meme, id=str(picture), image=picture) if isinstance(picture, Packed) else meme


def _normalised(text: str | None) -> str | None:
    return normalise_text(text) if text and len(text) <= LONGEST_TEXT else text  # Or it will fail.


@dataclass
class Explanation(Findings):
    """Why a meme got its score: what the run's stages found in it, and what the head relied on.

    If the meme has several views, all of this is about `Prediction.view`, and that view's score.
    `captions`, `objects` and `sentiment` are empty unless the run has such stages. `baseline`,
    `contributions` and `neighbours` are None if the run folder lacks `training.safetensors`.

    Attributes:
        captions: The generated caption, by the name of its stage.
        objects: The detected objects, most confident first. Each has a `name`, a `score` and a
            `box`, which is left, top, right and bottom, as fractions of the picture's sides.
        sentiment: Each class's probability, by the name of the stage that predicted it.
        baseline: The mean `proba` of a sample of up to 32 training memes.
        contributions: The estimated Shapley value of each stage's features, by the stage's name.
            They add up to `proba` minus `baseline`.
        neighbours: The three nearest training memes. Each has its `id`, `label`, `label_name`,
            `text` and cosine `similarity`.
        words: Up to five words of the text that raise `proba`, the strongest first. Each has its
            `word`, and the `effect` by which `proba` falls if the text is without it. The picture
            stays as it is. None if the run reads no text, or its text models are absent.
    """

    baseline: float | None = None
    contributions: dict[str, float] | None = None
    neighbours: list[dict[str, Any]] | None = None
    words: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Prediction:
    """A model's output for one meme.

    If the meme failed, `error` says why, and `proba`, `label`, `label_name` and `probabilities` are
    None.

    Attributes:
        id: The meme's id in its dataset, or else its path as given, or else its position in the
            input.
        proba: The probability that it is hateful. With more than two classes, the probability of
            the predicted class.
        label: The predicted class, as an index into `Model.classes`.
        label_name: The name of that class.
        probabilities: The probability of every class, by name.
        image: The picture that was scored. It is a `Path` for a file of its own, and None for
            bytes, a PIL image or no picture.
        text: The words on the picture, or None.
        text_source: "given" or "ocr", or None if there is no text.
        error: Why the meme has no score, or None.
        explanation: The reasons for the score, if `explain` was set.
        tasks: For a run with several labels, each label's `proba`, `label`, `label_name` and
            `probabilities`. Otherwise None.
        post: The text that it was posted with, or None.
        view: If the meme has several views, the one that scored highest. It has a `name` such as
            "frame 2", its `text`, and `of`, the number of views. Its `frame` counts from 0, and its
            `box` is as in `Explanation.objects`. Either is None if the view has the whole.
        unread: Why some of the meme could not be read, or None. Such a meme is never labelled
            harmless: unless the rest is enough to flag it, `label` and `label_name` are None.
    """

    id: str
    proba: float | None
    label: int | None
    label_name: str | None
    probabilities: dict[str, float] | None
    image: Source | None
    text: str | None
    text_source: str | None
    error: str | None = None
    explanation: Explanation | None = None
    tasks: dict[str, dict[str, Any]] | None = None
    post: str | None = None
    view: dict[str, Any] | None = None
    unread: str | None = None
