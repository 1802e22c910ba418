"""Local descriptors for near-duplicate search: a thumbnail, and binary codes of its keypoints."""

import io
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from memefuse.features.base import Columns, Encoder, Extractor, PreparePicture

if TYPE_CHECKING:
    from memefuse.features.device import Device

THUMBNAIL_SIDE = 320  # The maximum short side. A meme within a screenshot stays legible.
DETECTION_SIDE = 128  # Blobs that show at this size survive halving and compression.
SMALLEST_SIDE = 48  # Below this, a picture is an icon: its patches would match those of any other.
LONGEST = 4  # The maximum long side, in short sides. A longer picture is scaled down further.
KEYPOINTS = 128
PATCH_REACH = 3.0  # From a keypoint to its patch's edge, in the blob's diameters.
CELLS = 12  # Along a patch's side.
BUCKET_BITS, WEAK_BITS = 20, 4

# A code's bits are the signs of a patch's lowest DCT coefficients, the most stable in the low bits.
_BY_FREQUENCY = sorted(np.ndindex(CELLS, CELLS), key=lambda f: f[0] ** 2 + f[1] ** 2)
_FREQUENCIES: NDArray[np.int64] = np.array(_BY_FREQUENCY[1:65])
_WAVES = np.cos(np.pi * _FREQUENCIES[..., None] * (np.arange(CELLS) + 0.5) / CELLS)
_BASIS = (_WAVES[:, 0, :, None] * _WAVES[:, 1, None, :]).reshape(64, -1).astype(np.float32)
# Mirroring a patch negates its odd frequencies along that axis, and so flips these bits.
UPSIDE_DOWN, MIRROR = (np.packbits(f % 2, bitorder="little").view("<u8")[0] for f in _FREQUENCIES.T)
# Swapping its axes swaps each bit with the one at this position.
TRANSPOSED = np.array([_BY_FREQUENCY.index(f[::-1]) - 1 for f in _BY_FREQUENCY[1:65]])


class Sketch(Extractor):
    """Gives a thumbnail and its keypoint descriptors. It has no weights.

    `thumbnail` is the bytes of a greyscale JPEG. The other columns have an entry per keypoint.
    `points` holds x and y in the thumbnail and the patch's radius, or zeros where unused. `codes`
    are 64-bit descriptors, and `weak_bits` are the positions, among the low `BUCKET_BITS`, that an
    edit is most likely to flip.
    """

    reads = ("image",)
    vectors = ()
    details = ("thumbnail", "points", "codes", "weak_bits")

    model: Literal["blob-dct"] = "blob-dct"
    revision: None = None

    def identify(self, digest: Callable[[Path], str]) -> str:
        return f"sketch@{self.model}"

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        # Not in the decode workers: they are forks, in which OpenCV's threads can hang. The threads
        # last, since OpenCV keeps some memory for each that has ever called it.
        pool = ThreadPoolExecutor(os.cpu_count())

        def run(thumbnails: Sequence[NDArray[np.uint8]]) -> Columns:
            found = zip(*pool.map(describe, map(open_thumbnail, thumbnails)), strict=True)
            columns = dict(zip(self.details[1:], map(np.stack, found), strict=True))
            return {"thumbnail": list(thumbnails), **columns}

        return Encoder(PreparePicture(make_thumbnail), run, batch_size=64, thread_safe=True)


def make_thumbnail(image: Image.Image) -> NDArray[np.uint8]:
    size = _scaled(image.size, min(THUMBNAIL_SIDE, *image.size))
    small = image.convert("L").resize(size, Image.Resampling.LANCZOS)
    small.save(file := io.BytesIO(), "JPEG", quality=85)
    return np.frombuffer(file.getvalue(), np.uint8)


def open_thumbnail(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(Image.open(io.BytesIO(data.tobytes()), formats=["JPEG"]))


def describe(grey: NDArray[np.uint8]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """A thumbnail's `points`, `codes` and `weak_bits`."""
    import cv2

    points = _find_blobs(grey)
    # The cells' sums come from an integral image, so that a large patch costs no more.
    sums = cv2.integral(grey - np.float32(grey.mean()), sdepth=cv2.CV_32F)
    steps = points[:, 2, None] * np.linspace(-1, 1, CELLS + 1, dtype=np.float32)
    x, y = np.broadcast_arrays(
        (points[:, 0, None] + steps)[:, None, :], (points[:, 1, None] + steps)[:, :, None]
    )
    xs, ys = x.reshape(KEYPOINTS, -1), y.reshape(KEYPOINTS, -1)
    corners = cv2.remap(sums, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    cells = np.diff(np.diff(corners.reshape(x.shape), axis=1), axis=2)
    spectrum = cells.reshape(KEYPOINTS, -1) @ _BASIS.T
    codes = np.packbits(spectrum > 0, axis=1, bitorder="little").view("<u8")[:, 0]
    # Noise is alike at all frequencies, so the smallest coefficients flip first.
    weak = np.argsort(np.abs(spectrum[:, :BUCKET_BITS]))[:, :WEAK_BITS]
    return points.astype(np.float16), codes, weak.astype(np.uint8)


def _find_blobs(grey: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Keypoints (KEYPOINTS, 3). Large, strong blobs come first, ahead of small print."""
    import cv2

    height, width = grey.shape
    if max(height, width) < SMALLEST_SIDE:
        return np.zeros((KEYPOINTS, 3), np.float32)
    size = _scaled((width, height), DETECTION_SIDE)
    small = np.asarray(Image.fromarray(grey).resize(size, Image.Resampling.BICUBIC))
    detector = cv2.SIFT.create(0, 3, 0.02, 15, 1.6, enable_precise_upscale=True)
    # SIFT gives a blob once for each of its orientations.
    blobs = {(*blob.pt, blob.size): blob.response * blob.size for blob in detector.detect(small)}
    found = np.array(sorted(blobs, key=lambda blob: -blobs[blob])).reshape(-1, 3)
    found = (found + np.array([0.5, 0.5, 0])) * [width / size[0], height / size[1], PATCH_REACH]
    found[:, 2] *= width / size[0]
    # Drop patches that reach well past the edge, since a crop or a frame would change them.
    room = np.minimum(found[:, :2], [width, height] - found[:, :2]).min(1)
    found = found[room > 0.7 * found[:, 2]][:KEYPOINTS]
    return np.pad(found, ((0, KEYPOINTS - len(found)), (0, 0))).astype(np.float32)


def _scaled(size: tuple[int, int], short_side: int) -> tuple[int, int]:
    scale = min(short_side / min(size), LONGEST * max(short_side, THUMBNAIL_SIDE) / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
