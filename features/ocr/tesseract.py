"""The Tesseract engine, for Bengali. It expects scans, so it gets one cleaned line at a time."""

import errno
import io
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from pydantic import Field

from memefuse.features.base import ModelError
from memefuse.features.ocr.engines import INSTALL_TESSERACT, Ocr, load_rapidocr
from memefuse.features.ocr.lines import Line, Read
from memefuse.features.ocr.views import Grey, cut_out, grey_views

# Each letter scores its confidence (0 to 100) minus LEAST_CONFIDENCE. A line whose total is under
# MIN_READING_SCORE is most likely part of the photo.
LEAST_CONFIDENCE, MIN_READING_SCORE = 40, 100


class Word(NamedTuple):
    text: str
    confidence: float  # From 0 to 100.


class Tesseract(Ocr):
    """Reads every detected line with Tesseract.

    Attributes:
        model: Tesseract's languages, joined by "+".
        size: Pictures are scaled to the area of a square with this side.
    """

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
        return f"Name their languages, as in --ocr tesseract:{self._other_languages}."

    def load_reader(self) -> Read:
        self._require_languages()
        detect = load_rapidocr(recognise=False)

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

    @property
    def _other_languages(self) -> str:
        return "hin+eng" if "ben" in self.model.split("+") else "ben+eng"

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
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment)
    if done.returncode:
        cause = " ".join(done.stderr.decode(errors="replace").split())[-200:]
        raise ModelError(f"Tesseract stopped with status {done.returncode}: {cause}")
    return done.stdout.decode(errors="replace")
