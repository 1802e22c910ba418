"""The engines that use Tesseract. It expects scans, so it gets one cleaned line at a time."""

import errno
import io
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import Field

from memefuse.features.base import ModelError
from memefuse.features.ocr.engines import INSTALL_TESSERACT, Ocr, RapidOcr, Runtime, load_rapidocr
from memefuse.features.ocr.lines import NOT_LATIN, Line, Read, measure

# Each letter scores its confidence (0 to 100) minus LEAST_CONFIDENCE. A line whose total is under
# MIN_READING_SCORE is most likely part of the photo.
LEAST_CONFIDENCE, MIN_READING_SCORE = 40, 100

TRUSTED_LINE = 0.9  # The confidence from which RapidOCR's reading of a line is trusted.
# In a mixed line, RapidOCR confidently reads the English and skips the rest. That leaves a gap
# wider than a space, measured in line heights.
WIDEST_SPACE = 1.25
# Of 100. Below it, a Latin word among Bengali ones is nearly always a misreading.
TRUSTED_WORD = 80
# The `reading_score` that a picture's confident non-Latin words need: two or three letters.
LEAST_EVIDENCE = 100

Grey = NDArray[np.uint8]

LINE_HEIGHT = 64
MARGIN, SIDE_MARGIN = 12, 4
# Grey levels. A letter is darker than INK throughout, and than DEEP_INK somewhere.
INK, DEEP_INK = 128, 48
WHITE = 255


class Word(NamedTuple):
    text: str
    confidence: float  # From 0 to 100.


class Tesseract(Ocr):
    """Reads every detected line with Tesseract.

    Attributes:
        model: Tesseract's languages, joined by "+".
        size: Pictures are scaled to the area of a square with this side.
    """

    engine: ClassVar[str] = "tesseract"  # Its name after --ocr.
    remedy = INSTALL_TESSERACT
    least_confidence, most_illegible = 0.6, 0.75

    model: str = Field(default="ben+eng", pattern=r"^\w+(\+\w+)*$")

    def identify(self, digest: Callable[[Path], str]) -> str:
        listed = re.search(r'"(.+)"', _tesseract("--list-langs"))
        if not listed:
            raise FileNotFoundError(errno.ENOENT, "version 5 or newer is needed", "tesseract")
        files = {name: Path(listed[1], f"{name}.traineddata") for name in self.model.split("+")}
        return "tesseract@" + "+".join(f"{n}:{digest(path)[:16]}" for n, path in files.items())

    def other_engines(self) -> str:
        others = "hin+eng" if "ben" in self.model.split("+") else "ben+eng"
        return f"If they are in other languages, name those, as in --ocr {self.engine}:{others}."

    def load_reader(self, runtime: Runtime) -> Read:
        self._require_languages()
        detect = load_rapidocr(runtime, recognise=False)

        def read(image: Image.Image) -> list[Line]:
            boxes = detect(image).boxes
            if boxes is None:
                return []
            readings = self._recognise([grey_views(cut_out(image, corners)) for corners in boxes])
            return [
                Line(join(words), box, confidence(words))
                for box, words in zip(boxes, readings, strict=True)
            ]

        return read

    def _require_languages(self) -> None:
        """Raise ModelError if a language is missing, as on a worker. Tesseract would skip it."""
        listed = _tesseract("--list-langs").split() if shutil.which(find_program()) else []
        if absent := [name for name in self.model.split("+") if name not in listed]:
            raise ModelError(
                f"this machine has no Tesseract for {'+'.join(absent)}. {INSTALL_TESSERACT} "
                "For Latin letters alone, --ocr rapidocr needs none."
            )

    def _recognise(self, lines: Sequence[Sequence[Grey]]) -> list[list[Word]]:
        """For each line, the words from whichever of its preprocessed views scores best."""
        pages = [Image.fromarray(view) for views in lines for view in views]
        pages[0].save(tiff := io.BytesIO(), "TIFF", save_all=True, append_images=pages[1:])
        # Mode 13 takes each page as one line. The other modes look for lines, and lose some.
        flags = ["--psm", "13", "-c", "tessedit_create_tsv=1", "-c", "tessedit_do_invert=0"]
        table = _tesseract("stdin", "stdout", "-l", self.model, *flags, stdin=tiff.getvalue())
        words: list[list[Word]] = [[] for _ in pages]
        for row in table.split("\n")[1:]:
            cells = row.split("\t")
            if len(cells) == 12 and (word := cells[11].strip()):
                words[int(cells[1]) - 1].append(Word(word, float(cells[10])))
        each = len(lines[0])
        return [max(words[at : at + each], key=reading_score) for at in range(0, len(words), each)]


def reading_score(words: Sequence[Word]) -> float:
    """The score of a reading: the sum over letters of confidence above LEAST_CONFIDENCE."""
    return sum(len(word.text) * (word.confidence - LEAST_CONFIDENCE) for word in words)


def join(words: Sequence[Word]) -> str:
    return " ".join(word.text for word in words) if reading_score(words) > MIN_READING_SCORE else ""


def confidence(words: Sequence[Word]) -> float:
    """The mean confidence per letter, from 0 to 1."""
    return float(np.mean([word.confidence / 100 for word in words for _ in word.text] or [0]))


def find_program() -> str:
    """The tesseract executable. `make tesseract` may put it beside Python, off the PATH."""
    return shutil.which("tesseract", path=sysconfig.get_path("scripts")) or "tesseract"


def _tesseract(*arguments: str, stdin: bytes = b"") -> str:
    # Its threads only slow it down on lines this small.
    environment = {**os.environ, "OMP_THREAD_LIMIT": "1"}
    command = [find_program(), *arguments]
    # In a session of its own, since Ctrl-C is for the parent, which may have work to finish.
    done = subprocess.run(
        command, input=stdin, capture_output=True, env=environment, start_new_session=True
    )
    if done.returncode:
        cause = " ".join(done.stderr.decode(errors="replace").split())[-200:]
        raise ModelError(f"Tesseract stopped with status {done.returncode}: {cause}")
    return done.stdout.decode(errors="replace")


class ByScript(Tesseract):
    """Reads with RapidOCR, and rereads with Tesseract the lines that seem to be in another script.

    A picture in Latin script gets exactly RapidOCR's text. The cache key does not name RapidOCR's
    networks, so `version` must be raised when they change.

    Attributes:
        model: Tesseract's languages, joined by "+".
        size: Pictures are scaled to the area of a square with this side.
    """

    engine = "auto"

    def load_reader(self, runtime: Runtime) -> Read:
        self._require_languages()
        read_latin = RapidOcr().load_reader(runtime)

        def read(image: Image.Image) -> list[Line]:
            lines = read_latin(image)
            unread = [
                at
                for at, line in enumerate(lines)
                if not _is_latin(line) or line.gap > WIDEST_SPACE
            ]
            if not unread:
                return lines
            readings = self._recognise(
                [colour_views(cut_out(image, lines[at].corners)) for at in unread]
            )
            if sum(reading_score(_in_other_script(words)) for words in readings) < LEAST_EVIDENCE:
                return lines
            for at, words in zip(unread, readings, strict=True):
                lines[at] = _choose(lines[at], words)
            return lines

        return read


def _is_latin(line: Line) -> bool:
    return line.confidence >= TRUSTED_LINE and not NOT_LATIN.search(line.text)


def _in_other_script(words: Sequence[Word]) -> list[Word]:
    return [w for w in words if w.confidence >= TRUSTED_WORD and NOT_LATIN.search(w.text)]


def _choose(latin: Line, words: Sequence[Word]) -> Line:
    """Choose RapidOCR's or Tesseract's reading of a line, on a picture with non-Latin text."""
    if _is_latin(latin) and not _in_other_script(words):
        return latin
    kept = [w for w in words if w.confidence >= TRUSTED_WORD or not _is_english(w.text)]
    return Line(join(kept), latin.corners, confidence(words))


def _is_english(word: str) -> bool:
    return any(map(str.isalpha, word)) and not NOT_LATIN.search(word)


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
