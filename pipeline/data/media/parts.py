"""The parts of a picture that are looked at one by one: an animation's frames, and panels.

Cached rows are keyed by a part's frame and box, so other choices here invalidate nothing.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MOST_PARTS, MOST_FRAMES = 48, 32
MOST_BRIEF_FRAMES = 12  # In a film clip every frame differs, and a few tell what it shows.
MOST_DECODED, MOST_DECODED_PIXELS = 1000, 300_000_000  # Each is drawn on top of the one before.
READING_TIME = 0.5  # Seconds. A frame that shows for less counts for less.
# Browsers show a frame of up to SHORTEST_DELAY for DEFAULT_DELAY. Both are in milliseconds.
SHORTEST_DELAY, DEFAULT_DELAY = 10, 100
# A thumbnail's side is a frame's over SHRUNK, which evens out a GIF's dither, within these bounds.
SHRUNK, THUMBNAIL = 4, (64, 128)
CHANGED, FEWEST_CHANGED = 24, 6  # Levels, and pixels of a thumbnail: about one short word.

# A picture has panels if it is taller or wider than this, and its shorter side has these pixels.
TALL, WIDE, NARROWEST = 2.0, 2.5, 96
# Lengths along the picture, in units of its shorter side. A panel over DIVISIBLE is divided too.
SHORTEST, DIVISIBLE, LONGEST = 0.25, 1.1, 1.7
PADDING = 0.02  # Kept around print, which is read badly if it touches the border.
SMALLEST = 0.02  # A panel's area. Anything less is a rule or an icon.
EDGE_WORTH = 0.03  # The gutter that divides as strongly as an edge across the whole picture.
BESIDE_EDGE = 2.0  # How much more a gutter divides beside a photo than between lines of text.
ROWS, COLUMNS = 384, 192  # The most that are judged, for each unit along and across.
PLAIN, SHARP = 8, 20  # Differences in levels: up to one is noise, and from the other an edge.

Box = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels of the upright picture.
Span = tuple[int, int]
Pixels = NDArray[np.int16]
Thumbnails = NDArray[np.uint8]  # Of shape (..., bands, pixels).


class Part(NamedTuple):
    """A frame of an animation, a panel of a picture, or a panel of a frame."""

    frame: int | None = None
    box: tuple[float, ...] | None = None  # Like a `Box`, as shares of the picture's sides.
    weight: float = 1.0  # Below 1 for a frame that shows too briefly to be read.

    def holds(self, other: "Part") -> bool:
        own, inner = (np.multiply(p.box or (0, 0, 1, 1), (-1, -1, 1, 1)) for p in (self, other))
        return self.frame == other.frame and bool((inner <= own).all())

    def crop(self, picture: Image.Image) -> Image.Image:
        if not self.box:
            return picture
        left, top, right, bottom = np.multiply(self.box, picture.size * 2).round().tolist()
        return picture.crop((left, top, right, bottom))


WHOLE = Part()


def may_be_animated(image: Image.Image) -> bool:
    """True for any GIF, since only decoding tells. Extra TIFF or HEIC pages are not frames."""
    is_animated = image.format in ("PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False)
    return image.format == "GIF" or bool(is_animated)


def each_frame(animation: Image.Image) -> Iterator[float]:
    """Seek to each frame that a viewer would show, and yield its seconds."""
    size = animation.size
    for number in count():
        try:
            animation.seek(number)
            if animation.size != size:  # A GIF's frame can enlarge it past any limit.
                return
            animation.load()
        except MemoryError:
            raise
        except Exception:  # The end, or damage, at which a viewer would stop too.
            return
        delay = animation.info.get("duration") or 0
        yield (delay if delay > SHORTEST_DELAY else DEFAULT_DELAY) / 1000


def most_decoded(animation: Image.Image) -> int:
    return min(MOST_DECODED, MOST_DECODED_PIXELS // math.prod(animation.size))


def find_frames(animation: Image.Image) -> tuple[list[Part], bool]:
    """The distinct frames, the one that shows most first, and whether a viewer could read more."""
    loops = animation.info.get("loop") == 0
    numbers, thumbnails, times = list[int](), list[Thumbnails](), list[float]()
    has_more = False
    for number, seconds in enumerate(each_frame(animation)):
        if number == most_decoded(animation):
            has_more = True
            break
        thumbnail = _thumbnail(animation)
        if thumbnails and _changed(thumbnail, thumbnails[-1]) < FEWEST_CHANGED:
            times[-1] += seconds
        else:
            numbers.append(number)
            thumbnails.append(thumbnail)
            times.append(seconds)
    if len(numbers) < 2:
        return [WHOLE], has_more
    times[-1] += 0 if loops else READING_TIME  # It stays on the screen.
    stack = np.array(thumbnails)
    # A blank frame says nothing, however long it shows.
    drawn = np.flatnonzero(_changed(stack, stack[..., :1]) >= FEWEST_CHANGED)
    kept = drawn if len(drawn) else np.arange(1)
    shown, are_left = _choose_frames(stack[kept], np.array(times)[kept])
    contrasts = {index: stack[kept[index]].std(1).sum() for index in shown}  # Low in a fade.
    frames = [
        Part(numbers[kept[index]], None, round(min(1.0, shown[index] / READING_TIME), 3))
        for index in sorted(shown, key=lambda index: -shown[index] * contrasts[index])
    ]
    return frames, has_more or are_left


def _choose_frames(thumbnails: Thumbnails, times: NDArray[Any]) -> tuple[dict[int, float], bool]:
    """Take the frame that adds most, in turn. Each gets the time of those nearest to it."""
    distances, nearest = np.full(len(times), thumbnails.shape[-1]), np.zeros(len(times), int)
    for taken in count():
        is_open = (distances >= FEWEST_CHANGED) & (
            (times >= READING_TIME / 2) | (taken < MOST_BRIEF_FRAMES)
        )
        if taken == MOST_FRAMES or not is_open.any():
            break
        index = int((is_open * times * distances).argmax())
        own = _changed(thumbnails, thumbnails[index])
        nearest[own < distances], distances = index, np.minimum(own, distances)
    totals = np.bincount(nearest, times)
    shown = {index: float(totals[index]) for index in np.unique(nearest).tolist()}
    return shown, bool(is_open.any())


def _thumbnail(frame: Image.Image) -> Thumbnails:
    side = int(np.clip(max(frame.size) // SHRUNK, *THUMBNAIL))
    small = frame.convert("RGBA").convert("RGBa").resize((side, side), Image.Resampling.BOX)
    return np.array([np.ravel(np.asarray(band)) for band in small.split()])


def _changed(a: Thumbnails, b: Thumbnails) -> Any:
    """How many pixels differ."""
    return (np.maximum(a, b) - np.minimum(a, b) > CHANGED).any(-2).sum(-1)


def may_have_panels(size: tuple[int, int]) -> bool:
    """From a header's size, which EXIF may rotate."""
    return NARROWEST <= min(size) < max(size) / min(TALL, WIDE)


def find_panels(picture: Image.Image, most: int) -> list[tuple[float, ...]]:
    """The boxes of a tall or wide RGB picture's panels, in order.

    Smaller panels within them are given too, unless that makes more than `most`.
    """
    width, height = picture.size
    if min(width, height) < NARROWEST or (height <= TALL * width and width <= WIDE * height):
        return []
    if width > height:
        turned = find_panels(picture.transpose(Image.Transpose.TRANSPOSE), most)
        return [(left, top, right, bottom) for top, left, bottom, right in turned]
    size = (min(width, COLUMNS), round(height * min(1, ROWS / width)))
    strip = _Strip(
        np.asarray(picture.resize(size, Image.Resampling.BOX), np.int16), min(width, ROWS)
    )
    if len(spans := [*strip.divide(0, size[1], DIVISIBLE)]) > most:
        spans = [*strip.divide(0, size[1], LONGEST)]
    boxes = np.array([*dict.fromkeys(map(strip.box, spans))]).reshape(-1, 4) / (size * 2)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1) * height / width
    return [*map(tuple, boxes[areas >= SMALLEST].round(7).tolist())]


class _Strip:
    """A tall picture's pixels (rows, columns, 3). Its width is as long as `unit` rows."""

    def __init__(self, pixels: Pixels, unit: int) -> None:
        self._pixels, self._unit = pixels, unit
        # Two rows apart, since scaling spreads an edge over them.
        padded = np.pad(pixels, ((1, 1), (0, 0), (0, 0)), "edge")
        steps = np.abs(padded[2:] - padded[:-2]).max(2)
        is_even = (
            np.abs(pixels - np.median(pixels, 1, keepdims=True).astype(np.int16)).max(2) <= PLAIN
        )
        # A gutter's rows may cross a margin or a scroll bar.
        self._is_plain = (steps.max(1) <= PLAIN) & (is_even.mean(1) > 0.8)
        self._edges = np.interp((steps >= SHARP).mean(1), (0.5, 1), (0, 1))
        # How well a cut above each row divides: by an edge, or by the gutter that starts there.
        self._strengths = EDGE_WORTH * unit * self._edges
        bounds = np.flatnonzero(np.diff(self._is_plain, prepend=False, append=False))
        for start, end in bounds.reshape(-1, 2).tolist():
            beside = self._edges[max(0, start - 3) : end + 3].max()
            self._strengths[start] = (end - start) * (1 + BESIDE_EDGE * beside)

    def divide(self, top: int, bottom: int, divisible: float) -> Iterator[Span]:
        """The panels between two rows. The strongest cut is made first."""
        if not len(drawn := top + np.flatnonzero(~self._is_plain[top:bottom])):
            return
        top, bottom = int(drawn[0]), int(drawn[-1]) + 1
        if (length := (bottom - top) / self._unit) <= LONGEST:
            yield top, bottom
        if length <= divisible:
            return
        rows = np.arange(top, bottom)
        room = np.minimum(rows - top, bottom - rows) / self._unit
        # Of equal cuts, such as those between lines of text, take the one nearest the middle.
        strengths = self._strengths[top:bottom] * (room >= SHORTEST) * (1 + room / length / 4)
        if strengths.max() >= EDGE_WORTH * self._unit / 4:
            yield from self.divide(top, cut := top + int(strengths.argmax()), divisible)
            yield from self.divide(cut, bottom, divisible)
        elif length > LONGEST:  # Nothing divides it, so squares overlap by half.
            starts = np.linspace(top, bottom - self._unit, math.ceil(2 * length) - 1, dtype=int)
            yield from ((start, start + self._unit) for start in starts.tolist())

    def box(self, span: Span) -> Box:
        """The box of a panel, without its plain margins."""
        (top, bottom), (height, width, _) = span, self._pixels.shape
        inner = self._pixels[top:bottom]
        drawn = np.flatnonzero(np.ptp(inner, axis=0).max(1) > SHARP)
        left, right = (int(drawn[0]), int(drawn[-1]) + 1) if len(drawn) else (0, width)
        down, across = round(PADDING * self._unit), round(PADDING * width)
        if not self._edges[top : top + 3].any():
            top -= int(self._is_plain[max(0, top - down) : top].sum())
        if not self._edges[max(0, bottom - 3) : bottom].any():
            bottom += int(self._is_plain[bottom : bottom + down].sum())
        return max(0, left - across), top, min(width, right + across), min(height, bottom)
