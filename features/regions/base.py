"""The output format and the base classes of object detectors."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, PreparePicture, to_half

if TYPE_CHECKING:
    from PIL.Image import Image

    from memefuse.features.device import Device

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

    def take(self, rows: NDArray[Any]) -> "Regions":
        arrays = (self.features, self.boxes, self.classes, self.scores)
        features, boxes, classes, scores = (array[rows] for array in arrays)
        return Regions(features, boxes, classes, scores, self.size)

    def scaled_to(self, size: tuple[int, int]) -> "Regions":
        """The same regions of the picture at another size, cut off at its edges."""
        boxes = self.boxes * np.tile(np.divide(size, self.size), 2)
        boxes = boxes.clip(0, np.tile(size, 2))
        return Regions(self.features, boxes, self.classes, self.scores, size)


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


@dataclass(frozen=True)
class LoadedDetector:
    """A loaded detector. `run` may give boxes in any scale, which `Regions.size` states.

    `prepare` must be picklable. See `PreparePicture`, also for `by_shape`.
    """

    prepare: Callable[["Image"], Any]
    run: Callable[[Sequence[Any]], list[Regions]]
    class_names: Sequence[str] | None
    batch_size: int | None = None
    by_shape: bool = False


class Detector(RegionSource):
    """Base class of object detectors. Gives each picture's boxes and their features, best first.

    Attributes:
        max_boxes: The maximum number of boxes per picture.
        min_score: The confidence that a box must exceed.
    """

    max_boxes: int = Field(default=36, ge=1)
    min_score: float = Field(default=0.2, ge=0, le=1)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        detect = self.load_detector(device)
        prepare = PreparePicture(partial(_prepare, detect.prepare), by_shape=detect.by_shape)

        def run(batch: Sequence[Any]) -> Columns:
            pictures, sizes = zip(*batch, strict=True)
            found = zip(detect.run(pictures), sizes, strict=True)
            return region_columns([self._best(regions.scaled_to(size)) for regions, size in found])

        legend = {"classes": detect.class_names}
        return Encoder(prepare, run, legend=legend, batch_size=detect.batch_size, thread_safe=True)

    @abstractmethod
    def load_detector(self, device: "Device") -> LoadedDetector:
        """Load the weights strictly."""

    def _best(self, regions: Regions) -> Regions:
        has_area = (regions.boxes[:, 2:] > regions.boxes[:, :2]).all(1)
        kept = np.flatnonzero(has_area & (regions.scores > self.min_score))
        order = np.argsort(-regions.scores[kept], kind="stable")
        return regions.take(kept[order][: self.max_boxes])


class FasterRcnn(Detector):
    """Base class of the Faster R-CNN detectors, whose `model` names an architecture.

    Attributes:
        weights: A checkpoint file to load in place of the released weights.
    """

    weight_settings = ("model", "revision", "weights")

    revision: None = None
    weights: str | None = Field(default=None, min_length=1)

    def locate(self, find: Callable[[str], Path]) -> Self:
        return self.model_copy(update={"weights": self.weights and str(find("weights"))})

    def identify(self, digest: Callable[[Path], str]) -> str:
        return f"{self.model}@{digest(Path(self.weights)) if self.weights else 'released'}"


def _prepare(scale: Callable[["Image"], Any], image: "Image") -> tuple[Any, tuple[int, int]]:
    return scale(_widen(image)), image.size


def _widen(image: "Image") -> "Image":
    """Resize a picture whose aspect ratio exceeds MAX_ASPECT to that ratio."""
    long, short = max(image.size), min(image.size)
    if long <= MAX_ASPECT * short:
        return image
    side = min(-(-long // MAX_ASPECT), MAX_ASPECT)
    shape = (side * MAX_ASPECT, side)
    return image.resize(shape if image.width > image.height else shape[::-1])
