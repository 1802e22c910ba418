"""Preprocessing for Tesseract: cropping a line, and making it dark letters on white."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from memefuse.features.ocr.lines import measure

Grey = NDArray[np.uint8]

LINE_HEIGHT = 64
MARGIN, SIDE_MARGIN = 12, 4
# Grey levels. A letter is darker than INK throughout, and than DEEP_INK somewhere.
INK, DEEP_INK = 128, 48
WHITE = 255


def cut_out(image: Image.Image, corners: NDArray[Any]) -> Image.Image:
    """Crop and deskew a line. Its corners (4, 2) go clockwise from the top left."""
    length, height = measure(corners)
    size = (max(1, round(LINE_HEIGHT * length / height)), LINE_HEIGHT)
    quad = corners[[0, 3, 2, 1]].ravel().tolist()
    return image.transform(size, Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)


def grey_views(line: Image.Image) -> list[Grey]:
    """Three views of a line: for plain print, for light letters on a photo, and for dark ones."""
    grey = _full_contrast(line.convert("L"))
    views = (_as_print(grey), _letters(WHITE - grey), _letters(grey))
    return [np.pad(view, MARGIN, constant_values=WHITE) for view in views]


def colour_views(line: Image.Image) -> list[Grey]:
    """Two views of a line: for plain print, and for white or coloured letters on a photo.

    In greyscale, red and blue are nearly as dark as their outline, so the second view uses the
    brightest channel.
    """
    grey = _full_contrast(line.convert("L"))
    brightest = _full_contrast(Image.fromarray(np.asarray(line).max(2)))
    return [_trim(_as_print(grey)), _trim(_letters(WHITE - brightest))]


def _full_contrast(grey: Image.Image) -> Grey:
    return np.asarray(ImageOps.autocontrast(grey))


def _as_print(grey: Grey) -> Grey:
    is_dark_print = np.median(grey[[0, -1]]) > grey.mean()
    return grey if is_dark_print else WHITE - grey


def _letters(grey: Grey) -> Grey:
    """Keep the dark shapes that do not touch the border. Those that do are the photo."""
    from scipy.ndimage import label

    shapes, _ = label(grey < INK)
    photo = np.concatenate([[0], shapes[0], shapes[-1], shapes[:, 0], shapes[:, -1]])
    letters = ~np.isin(shapes, photo) & np.isin(shapes, shapes[grey < DEEP_INK])
    return np.where(letters, grey, np.uint8(WHITE))


def _trim(view: Grey) -> Grey:
    """Trim the side margins. Tesseract scales them with the line, so wide ones shrink letters."""
    if not len(inked := np.flatnonzero((view < INK).any(0))):
        return view
    sides = ((0, 0), (SIDE_MARGIN, SIDE_MARGIN))
    return np.pad(view[:, inked[0] : inked[-1] + 1], sides, constant_values=WHITE)
