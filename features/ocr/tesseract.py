"""Tesseract, for Bengali. It was made for scanned pages, so it gets one clean line at a time."""

import errno
import io
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import Field

from memefuse.features.base import ModelError
from memefuse.features.ocr.engines import Ocr, load_rapidocr
from memefuse.features.ocr.lines import Line, Read, measure

LINE_HEIGHT = 64
MARGIN = 12
# A letter counts by its confidence, of 100, less the first. A line whose letters add up to less
# than the second is most likely a part of the photo.
LEAST_CONFIDENCE, LEAST_MERIT = 40, 100
INK, DEEP_INK = 128, 48  # Of 255. A letter is darker than the first, and somewhere than the second.


class Tesseract(Ocr):
    """`model` names Tesseract's languages."""

    remedy = (
        "Install Tesseract and its languages, with `apt install tesseract-ocr tesseract-ocr-ben` "
        "or `brew install tesseract-lang`."
    )
    least_confidence, most_illegible = 0.6, 0.75

    model: str = Field(default="ben+eng", pattern=r"^\w+(\+\w+)*$")

    def identify(self, digest: Callable[[Path], str]) -> str:
        listed = re.search(r'"(.+)"', _tesseract("--list-langs"))
        if not listed:
            raise FileNotFoundError(errno.ENOENT, "version 5 or newer is needed", "tesseract")
        files = {name: Path(listed[1], f"{name}.traineddata") for name in self.model.split("+")}
        return "tesseract@" + "+".join(f"{n}:{digest(path)[:16]}" for n, path in files.items())

    def other_engines(self) -> str:
        languages = "hin+eng" if "ben" in self.model.split("+") else "ben+eng"
        return f"Name their languages, as in --ocr tesseract:{languages}."

    def load_reader(self) -> Read:
        detect = load_rapidocr(recognise=False)

        def read(image: Image.Image) -> list[Line]:
            boxes = detect(image).boxes
            if boxes is None:
                return []
            said = self._recognise([_views(_cut_out(image, corners)) for corners in boxes])
            return [Line(text, box, sure) for box, (text, sure) in zip(boxes, said, strict=True)]

        return read

    def _recognise(self, lines: Sequence[Sequence[Image.Image]]) -> list[tuple[str, float]]:
        """For each line, the text of the view that Tesseract is surest of, and how sure it is."""
        pages = [view for views in lines for view in views]
        pages[0].save(tiff := io.BytesIO(), "TIFF", save_all=True, append_images=pages[1:])
        # Mode 13 takes each page as one line. The other modes look for lines, and lose some.
        flags = ["--psm", "13", "-c", "tessedit_create_tsv=1", "-c", "tessedit_do_invert=0"]
        table = _tesseract("stdin", "stdout", "-l", self.model, *flags, stdin=tiff.getvalue())
        words = defaultdict(list)
        for row in table.split("\n")[1:]:
            cells = row.split("\t")
            if len(cells) == 12 and (word := cells[11].strip()):
                words[int(cells[1]) - 1].append((word, float(cells[10])))

        def merit(page: int) -> float:
            return sum(len(word) * (sure - LEAST_CONFIDENCE) for word, sure in words[page])

        def result(page: int) -> tuple[str, float]:
            text = " ".join(word for word, _ in words[page]) * (merit(page) > LEAST_MERIT)
            by_letter = [sure / 100 for word, sure in words[page] for _ in word]
            return text, float(np.mean(by_letter or [0]))

        views = np.arange(len(pages)).reshape(len(lines), -1)
        return [result(max(each, key=merit)) for each in views]


def _cut_out(image: Image.Image, corners: NDArray[Any]) -> Image.Image:
    """A line, made level. Its corners (4, 2) go clockwise from the top left."""
    length, height = measure(corners)
    size = (max(1, round(LINE_HEIGHT * length / height)), LINE_HEIGHT)
    quad = corners[[0, 3, 2, 1]].ravel().tolist()
    return image.transform(size, Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)


def _views(line: Image.Image) -> list[Image.Image]:
    """Ways to make it dark letters on white: for plain print, and for light or dark on a photo."""
    grey = np.asarray(ImageOps.autocontrast(line.convert("L")))
    is_dark_print = np.median(grey[[0, -1]]) > grey.mean()
    views = (grey if is_dark_print else 255 - grey, _letters(255 - grey), _letters(grey))
    return [ImageOps.expand(Image.fromarray(view), MARGIN, 255) for view in views]


def _letters(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The dark shapes that an outline cuts off from the photo, which reaches the rim."""
    from scipy.ndimage import label

    shapes, _ = label(grey < INK)
    photo = np.concatenate([[0], shapes[0], shapes[-1], shapes[:, 0], shapes[:, -1]])
    letters = ~np.isin(shapes, photo) & np.isin(shapes, shapes[grey < DEEP_INK])
    return np.where(letters, grey, np.uint8(255))


def _tesseract(*arguments: str, stdin: bytes = b"") -> str:
    # Its threads only slow it down on lines this small.
    environment = {**os.environ, "OMP_THREAD_LIMIT": "1"}
    command = ["tesseract", *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment)
    if done.returncode:
        cause = " ".join(done.stderr.decode(errors="replace").split())[-200:]
        raise ModelError(f"Tesseract stopped with status {done.returncode}: {cause}")
    return done.stdout.decode(errors="replace")
