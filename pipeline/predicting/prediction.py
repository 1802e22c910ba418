"""`Prediction` and `Explanation`: a model's output for one meme."""

from dataclasses import dataclass
from typing import Any

from memefuse.pipeline.data.media.source import Source
from memefuse.pipeline.stages.extraction import Findings


@dataclass
class Explanation(Findings):
    """Why a meme got its score: what the run's stages found in it, and what the head relied on.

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
        text: The text that was scored, or None.
        text_source: "given" or "ocr", or None if there is no text.
        error: Why the meme has no score, or None.
        explanation: The reasons for the score, if `explain` was set.
        tasks: For a run with several labels, each label's `proba`, `label`, `label_name` and
            `probabilities`. Otherwise None.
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
