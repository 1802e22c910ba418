"""The output format and the base classes of object detectors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from memefuse.features.base import (
    Columns,
    Encoder,
    Extractor,
    PictureReader,
    PreparePicture,
    to_half,
)

if TYPE_CHECKING:
    from PIL.Image import Image


# A thinner strip is stretched to this, since scaling it down would leave it no pixels across.
MAX_ASPECT = 64


@dataclass(frozen=True)
class Regions:
    """One picture's regions. Row `i` of each array is about the same box."""

    features: NDArray[Any]  # (count, width)
    boxes: NDArray[Any]  # (count, 4): left, top, right, bottom, in pixels of `size`
    classes: NDArray[Any]  # (count,)
    scores: NDArray[Any]  # (count,)
    size: tuple[int, int]  # The picture's width and height.

    def __post_init__(self) -> None:
        count = len(self.boxes)
        shapes = (self.features.shape[:-1], self.boxes.shape, self.classes.shape, self.scores.shape)
        if shapes != ((count,), (count, 4), (count,), (count,)):
            raise ValueError(
                f"its features {self.features.shape}, boxes {self.boxes.shape}, classes "
                f"{self.classes.shape} and scores {self.scores.shape} do not match"
            )


def region_columns(batch: Sequence[Regions]) -> Columns:
    """`pooled` is the mean of a picture's features, and zeros where nothing was found."""
    pooled = [r.features.sum(0, dtype=np.float32) / max(1, len(r.features)) for r in batch]
    return {
        "pooled": np.array(pooled, np.float32),
        "features": [to_half(regions.features) for regions in batch],
        "boxes": [regions.boxes.astype(np.float32) for regions in batch],
        "classes": [regions.classes.astype(np.int32) for regions in batch],
        "scores": [regions.scores.astype(np.float32) for regions in batch],
        "count": np.array([len(regions.boxes) for regions in batch], np.int32),
        "size": np.array([regions.size for regions in batch], np.int32),
    }


class RegionSource(Extractor):
    """Base class of extractors that give a picture's regions.

    The columns are `features` (count, width), `boxes` (count, 4), `classes` and `scores` (count,),
    `count`, the picture's `size`, and `pooled` (width,). A box is left, top, right and bottom, in
    pixels. `pooled` is the mean of `features`, or zeros if nothing was found, and is what a head
    gets for the stage's name.
    """

    reads = ("image",)
    vectors = ("pooled",)
    details = ("features", "boxes", "classes", "scores", "count", "size")
    sequences = ("features",)


class Detector(RegionSource, PictureReader):
    """Base class of object detectors. Gives each picture's boxes and their features, best first.

    Attributes:
        max_boxes: The maximum number of boxes per picture.
        min_score: The confidence that a box must exceed.
    """

    max_boxes: int = Field(default=36, ge=1)
    min_score: float = Field(default=0.2, ge=0, le=1)

    def encoder(
        self,
        scale: Callable[["Image"], Any],
        detect: Callable[[Sequence[Any]], Iterable[Regions]],
        classes: Sequence[str] | None,
        batch_size: int,
    ) -> Encoder:
        """Wrap a loaded detector, which may give boxes in any scale that `Regions.size` states.

        `scale` must be picklable. See `PreparePicture`.
        """

        def run(batch: Sequence[Any]) -> Columns:
            pictures, sizes = zip(*batch, strict=True)
            return region_columns(list(map(self._best, detect(pictures), sizes)))

        prepare = PreparePicture(partial(_prepare, scale), by_shape=True)
        legend = {"classes": classes}
        return Encoder(prepare, run, legend=legend, batch_size=batch_size, thread_safe=True)

    def _best(self, found: Regions, size: tuple[int, int]) -> Regions:
        """The best regions, with their boxes in pixels of `size`, and cut off at its edges."""
        boxes = (found.boxes * np.tile(np.divide(size, found.size), 2)).clip(0, np.tile(size, 2))
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
        kept = np.flatnonzero(has_area & (found.scores > self.min_score))
        rows = kept[np.argsort(-found.scores[kept], kind="stable")][: self.max_boxes]
        features, classes, scores = found.features[rows], found.classes[rows], found.scores[rows]
        return Regions(features, boxes[rows], classes, scores, size)


def _prepare(scale: Callable[["Image"], Any], image: "Image") -> tuple[Any, tuple[int, int]]:
    """Scale a picture, which is first stretched if its aspect ratio exceeds MAX_ASPECT."""
    long, short = max(image.size), min(image.size)
    if long <= MAX_ASPECT * short:
        return scale(image), image.size
    side = min(-(-long // MAX_ASPECT), MAX_ASPECT)
    shape = (side * MAX_ASPECT, side)
    return scale(image.resize(shape if image.width > image.height else shape[::-1])), image.size
