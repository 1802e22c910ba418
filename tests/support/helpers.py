"""Harmless datasets, and ways to run the command line."""

import csv
import io
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from memefuse.classifiers import HEADS
from memefuse.features.ocr.tesseract import find_program

VECTOR_HEADS = [n for n, head in HEADS.items() if not (head().needs.text or head().needs.sequences)]
ROOT = Path(__file__).parents[2]
PACKAGES = ["cache", "classifiers", "features", "pipeline"]
MEMEFUSE = [sys.executable, "-P", "-c", "from memefuse.pipeline.cli import main; main()"]
BENGALI = ["আজ আকাশ খুব সুন্দর", "আমি বাংলায় গান গাই"]


def has_tesseract():
    listed = subprocess.getoutput(shlex.join([find_program(), "--list-langs"]))
    return "ben" in listed.split() or "REQUIRE_TESSERACT" in os.environ


needs_tesseract = pytest.mark.skipif(not has_tesseract(), reason="needs Tesseract with ben")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one message of a refused command."""
        errors = [line for line in self.err.splitlines() if line.lower().startswith("error:")]
        assert (self.code, len(errors), self.out) == (2, 1, ""), self.err
        assert "Traceback" not in self.err
        return errors[0]


def run_python(source, *arguments):
    done = subprocess.run(
        [sys.executable, "-P", "-c", source, *map(str, arguments)], capture_output=True, text=True
    )
    return Result(done.returncode, done.stdout, done.stderr)


def run_without(libraries, *arguments):
    """Run a command in a new process, which fails if it has imported one of the libraries."""
    source = f"""
import sys
from memefuse.pipeline.cli import main
try:
    main()
finally:
    assert not (imported := sys.modules.keys() & {libraries}), imported
"""
    return run_python(source, *arguments)


def picture(seed, size=(40, 30), tint=(0, 0, 0)):
    noise = np.random.default_rng(seed).integers(0, 128, (3, 4, 3)) + tint
    return Image.fromarray(noise.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)


def save_picture(path, seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(seed, **options).save(path)
    return path


def font_for(text):
    bengali = ROOT / "pipeline/report/parts/NotoSansBengali.woff2"
    return ImageFont.load_default(32) if text.isascii() else ImageFont.truetype(bengali, 36)


def lettered(places, size=(480, 320), outlined=True, fill="white"):
    """A picture with each text at its (left, top): filled and outlined, or black on white."""
    image = picture(1, size, tint=(20, 60, 90)) if outlined else Image.new("RGB", size, "white")
    style = {"fill": fill, "stroke_width": 2, "stroke_fill": "black"} if outlined else {"fill": 0}
    for place, text in places.items():
        ImageDraw.Draw(image).text(place, text, font=font_for(text), **style)
    return image


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def edit_row(path, index, **changes):
    rows = read_jsonl(path)
    rows[index] |= changes
    write_jsonl(path, rows)


def write_csv(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_xlsx(path, **sheets):
    from openpyxl import Workbook

    book = Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    path.parent.mkdir(parents=True, exist_ok=True)
    book.save(path)
    return path


@cache
def _tinted_png(seed, kind):
    picture(seed, tint=127 * np.eye(3)[kind]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def make_dataset(folder, sizes=(("train", 48), ("val", 12), ("test", 12)), labels=(0, 1)):
    """Memes whose picture's tint gives their label. No two share a picture or a text."""
    (folder / "img").mkdir(parents=True, exist_ok=True)
    number = 0
    for split, size in sizes:
        rows = []
        for index in range(size):
            number += 1
            kind = index % len(labels)
            (folder / f"img/{number}.png").write_bytes(_tinted_png(number, kind))
            rows.append(
                {
                    "id": f"{split}-{index}",
                    "img": f"img/{number}.png",
                    "text": f"meme {number} " + "la " * (number % 5),
                    "label": labels[kind],
                }
            )
        write_jsonl(folder / f"{split}.jsonl", rows)
    return folder


def flip_byte(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0xFF
    path.write_bytes(data)


def cosines(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def scores(source):
    """The probabilities of a predictions file, or of its text, by id. None for a failed meme."""
    text = source if isinstance(source, str) else source.read_text(encoding="utf-8")
    rows = csv.DictReader(text.splitlines())
    return {row["id"]: float(row["proba"]) if row["proba"] else None for row in rows}


def extend(recipe, lines):
    """A recipe in the working folder that adds these lines to another."""
    path = Path("mine.toml").absolute()
    path.write_text(f'extends = "{recipe}"\n{lines}\n')
    return path


def spelled_for(command, flags):
    """Some flags of `train`, as that command or `ablate` takes them."""
    plural = ("--head", "--fusion") if command == "ablate" else ()
    return [f"{flag}s" if flag in plural else flag for flag in flags]
