"""The default OCR engine: RapidOCR for Latin script, and Tesseract for lines in other scripts."""

from collections.abc import Sequence

import regex
from PIL import Image

from memefuse.features.ocr.engines import RapidOcr
from memefuse.features.ocr.lines import Line, Read
from memefuse.features.ocr.tesseract import Tesseract, Word, confidence, join, reading_score
from memefuse.features.ocr.views import colour_views, cut_out

NOT_LATIN = regex.compile(r"(?V1)[\p{L}--\p{Latin}]")
TRUSTED_LINE = 0.9  # The confidence from which RapidOCR's reading of a line is trusted.
# In a mixed line, RapidOCR confidently reads the English and skips the rest. That leaves a gap
# wider than a space, measured in line heights.
WIDEST_SPACE = 1.25
# Of 100. Below it, a Latin word among Bengali ones is nearly always a misreading.
TRUSTED_WORD = 80
# The `reading_score` that a picture's confident non-Latin words need: two or three letters.
LEAST_EVIDENCE = 100


class ByScript(Tesseract):
    """Reads with RapidOCR, and rereads with Tesseract the lines that seem to be in another script.

    A picture in Latin script gets exactly RapidOCR's text. The cache key does not name RapidOCR's
    networks, so `version` must be raised when they change.

    Attributes:
        model: Tesseract's languages, joined by "+".
        size: Pictures are scaled to the area of a square with this side.
    """

    def other_engines(self) -> str:
        return f"Name their languages, as in --ocr auto:{self._other_languages}."

    def load_reader(self) -> Read:
        self._require_languages()
        read_latin = RapidOcr().load_reader()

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
