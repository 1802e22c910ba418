"""Erasing a picture's printed words, so that a model of pictures cannot read them."""

import io
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, PreparePicture
from memefuse.features.ocr.engines import (
    NOT_INSTALLED,
    THINNEST,
    Runtime,
    load_rapidocr,
    model_files,
    pad_for_ocr,
    scale_for_ocr,
)
from memefuse.features.ocr.lines import measure
from memefuse.features.weights import loading

if TYPE_CHECKING:
    from memefuse.features.device import Device

MARGIN = 0.1  # In line heights. Outlines and descenders reach past a line's box.
INPAINT_RADIUS = 3


class Eraser(Extractor):
    """Gives `picture`, the bytes of a JPEG in which each line of text is inpainted.

    OCR's detector finds lines in any script, so none has to be read.

    Attributes:
        size: Pictures are scaled to the area of a square with this side.
    """

    reads = ("image",)
    vectors = ()
    details = ("picture",)
    remedy = NOT_INSTALLED

    model: Literal["PP-OCRv6-small"] = "PP-OCRv6-small"
    revision: None = None
    size: int = Field(default=512, ge=THINNEST, le=2048)

    def identify(self, digest: Callable[[Path], str]) -> str:
        return f"rapidocr@{self.model}"

    def require_libraries(self) -> None:
        model_files()

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        # Threads, for the reasons that OCR has.
        pool = ThreadPoolExecutor(device.cores)

        @cache
        def detector(cores: int) -> Any:
            with loading(self):
                return load_rapidocr(Runtime(device.name, cores), recognise=False)

        def run(images: Sequence[Image.Image]) -> Columns:
            detect = detector(device.cores if len(images) == 1 else 1)
            return {"picture": [*pool.map(partial(_erase, detect), images)]}

        detector(1)
        prepare = PreparePicture(partial(scale_for_ocr, size=self.size))
        return Encoder(prepare, run, batch_size=8 * device.cores, thread_safe=True)


def _erase(detect: Callable[[Image.Image], Any], image: Image.Image) -> NDArray[np.uint8]:
    if (boxes := detect(pad_for_ocr(image)).boxes) is not None:
        image = inpaint(image, boxes)
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return np.frombuffer(file.getvalue(), np.uint8)


def inpaint(image: Image.Image, boxes: NDArray[Any]) -> Image.Image:
    """Fill the boxes, given by their corners (lines, 4, 2), with the colours around them.

    Whole boxes, since the shapes of filled-in letters would still be legible.
    """
    import cv2

    mask = np.zeros((image.height, image.width), np.uint8)
    for corners in boxes:
        outline = [corners.round().astype(np.int32)]
        cv2.fillPoly(mask, outline, 255)
        cv2.polylines(mask, outline, True, 255, max(3, int(2 * MARGIN * min(measure(corners)))))
    # The fill has no fine detail, so half the size looks the same in a third of the time.
    holes = Image.fromarray(mask)
    pixels, mask = np.asarray(image.reduce(2)), np.asarray(holes.reduce(2))
    fill = Image.fromarray(cv2.inpaint(pixels, mask, INPAINT_RADIUS, cv2.INPAINT_NS))
    return Image.composite(fill.resize(image.size), image, holes)
