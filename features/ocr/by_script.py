"""The default engine: RapidOCR for Latin letters, and Tesseract for the lines of another script."""

from collections.abc import Sequence

import regex
from PIL import Image

from memefuse.features.ocr.engines import RapidOcr
from memefuse.features.ocr.lines import Line, Read
from memefuse.features.ocr.tesseract import Tesseract, Word, confidence, join, merit
from memefuse.features.ocr.views import colour_views, cut_out

NOT_LATIN = regex.compile(r"(?V1)[\p{L}--\p{Latin}]")
SURE = 0.9  # RapidOCR's confidence in a line.
# It is sure of a mixed line's English, and skips the rest. That leaves a gap wider than a space.
WIDEST_SPACE = 1.25
SURE_WORD = 80  # Of 100. Below it, a Latin word among Bengali ones is nearly always a misreading.
LEAST_EVIDENCE = 100  # The merit of a picture's sure words in another script: two or three letters.


class ByScript(Tesseract):
    """A picture in Latin letters gets exactly RapidOCR's text. `model` is Tesseract's.

    Its key does not name RapidOCR's networks, so its `version` must rise when they change.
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
            said = self._recognise(
                [colour_views(cut_out(image, lines[at].corners)) for at in unread]
            )
            if sum(merit(_in_other_script(words)) for words in said) < LEAST_EVIDENCE:
                return lines
            for at, words in zip(unread, said, strict=True):
                lines[at] = _choose(lines[at], words)
            return lines

        return read


def _is_latin(line: Line) -> bool:
    return line.confidence >= SURE and not NOT_LATIN.search(line.text)


def _in_other_script(words: Sequence[Word]) -> list[Word]:
    return [w for w in words if w.confidence >= SURE_WORD and NOT_LATIN.search(w.text)]


def _choose(latin: Line, words: Sequence[Word]) -> Line:
    """Between RapidOCR's reading of a line and Tesseract's, on a picture in another script."""
    if _is_latin(latin) and not _in_other_script(words):
        return latin
    kept = [w for w in words if w.confidence >= SURE_WORD or not _is_english(w.text)]
    return Line(join(kept), latin.corners, confidence(words))


def _is_english(word: str) -> bool:
    return any(map(str.isalpha, word)) and not NOT_LATIN.search(word)
