"""The choices that make a picture look as in a viewer: its colours and background."""

import io
import math
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageChops, ImageCms

ROUNDING = 3  # The many variants of the sRGB profile differ by up to this many levels.

WHITE = 255
BACKGROUNDS = (WHITE, 0, 128, 64, 192)  # Grey levels. The first on which nothing vanishes is used.
JUDGED_PIXELS = 2_000_000  # A larger picture is shrunk to be judged.
DRAWN = 16  # A pixel with no more alpha than this is part of no shape.
# Contrast with the background, in grey levels. A shape vanishes if its mean is below FAINT and no
# pixel reaches CLEAR. So an outlined white letter, or a white panel with print, does not.
FAINT, CLEAR = 48, 80
SPECK = 10  # Shapes of up to this many pixels are ignored. Cutting out a photo leaves such specks.
MOST_LOST = 0.001  # The share of what is drawn that may vanish.


def find_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB, from the header alone. None without a valid non-sRGB profile."""
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes) or image.mode == "LAB":
        return None
    is_grey = Image.getmodebase(image.mode) == "L"
    return _build(profile, "CMYK" if image.mode == "CMYK" else "L" if is_grey else "RGB")


def to_srgb(image: Image.Image, transform: ImageCms.ImageCmsTransform) -> Image.Image | None:
    """The image in sRGB, with no alpha. None if the transform makes no visible difference."""
    managed = transform.apply(image.convert(transform.input_mode))
    changes = ImageChops.difference(managed, image.convert("RGB"))
    return managed if np.max(changes.getextrema()) > ROUNDING else None


@lru_cache(maxsize=8)
def _build(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # Viewers too ignore one that is damaged or unsuited.
        return None
    levels = np.array([*product((0, 20, 64, 128, 192, 255), repeat=len(mode))], np.uint8)
    chart = Image.frombytes(mode, (len(levels), 1), levels.tobytes())
    return transform if to_srgb(chart, transform) else None


def choose_background(image: Image.Image) -> int:
    """The background grey level for an RGBA picture: white, unless shapes would vanish on it."""
    least, most = image.getchannel("A").getextrema()
    if least == most:
        return WHITE
    small = image.reduce(math.ceil(math.sqrt(image.width * image.height / JUDGED_PIXELS)))
    grey, alpha = map(np.asarray, small.convert("LA").split())
    drawn = alpha > DRAWN
    grey, opacity = grey[drawn].astype(np.float32), alpha[drawn] / np.float32(255)
    can_show = np.maximum(grey, 255 - grey) * opacity > FAINT  # Soft shadows never show.
    if not (can_show & ((WHITE - grey) * opacity < FAINT)).any():
        return WHITE

    from scipy.ndimage import label

    shapes = label(drawn, np.ones((3, 3)))[0][drawn]
    areas = np.bincount(shapes)
    matters = (areas > SPECK) & (np.bincount(shapes, can_show) > 0)
    lost = {}
    for ground in BACKGROUNDS:
        contrast = np.abs(grey - ground) * opacity
        is_faint = np.bincount(shapes, contrast) < FAINT * areas
        has_print = np.bincount(shapes, contrast >= CLEAR) > 0
        lost[ground] = areas[matters & is_faint & ~has_print].sum()
        if lost[ground] <= MOST_LOST * len(shapes):
            break
    return min(lost, key=lost.__getitem__)
