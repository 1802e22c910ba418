"""What a model says of one meme."""

from dataclasses import dataclass
from typing import Any

from memefuse.pipeline.data.media.source import Source
from memefuse.pipeline.stages.findings import Findings


@dataclass
class Explanation(Findings):
    """What the run's own stages found, and what the head made of it."""

    # These three are None for a run that holds nothing of its training memes.
    baseline: float | None = None  # The mean `proba` of a sample of training memes.
    contributions: dict[str, float] | None = None  # They add up to `proba` less `baseline`.
    neighbours: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Prediction:
    """A meme that failed has its `error`, and no score."""

    id: str
    proba: float | None  # Of hateful. With more classes, of the predicted one.
    label: int | None
    label_name: str | None
    probabilities: dict[str, float] | None  # By class.
    image: Source | None  # A Path, if it is a file of its own.
    text: str | None
    text_source: str | None  # "given" or "ocr"
    error: str | None = None
    explanation: Explanation | None = None
    # From a run with several labels: the first four fields after `id`, for each label.
    tasks: dict[str, dict[str, Any]] | None = None
