"""The default engine: RapidOCR for Latin letters, and Tesseract for the lines of another script."""

from collections.abc import Sequence

import regex
from PIL import Image

from memefuse.features.ocr.engines import RapidOcr
from memefuse.features.ocr.lines import Line, Read, illegible_share
from memefuse.features.ocr.tesseract import Tesseract, Word, confidence, join, merit
from memefuse.features.ocr.views import colour_views, cut_out

NOT_LATIN = regex.compile(r"(?V1)[\p{L}--\p{Latin}]")
# RapidOCR is sure of a mixed line's English, and skips the rest. So a line is wholly Latin only
# if it also has this many letters for each height of its length.
SURE, DENSE = 0.9, 1.6
SURE_WORD = 80  # Of 100. Below it, a Latin word among Bengali ones is nearly always a misreading.
LEAST_EVIDENCE = 100  # The merit of a picture's sure words in another script: two or three letters.


class ByScript(Tesseract):
    """A picture in Latin letters gets exactly RapidOCR's text. `model` is Tesseract's."""

    def other_engines(self) -> str:
        return f"Name their languages, as in --ocr auto:{self._other_languages}."

    def load_reader(self) -> Read:
        read_latin = RapidOcr().load_reader()

        def read(image: Image.Image) -> list[Line]:
            lines = read_latin(image)
            if not illegible_share(lines, RapidOcr.least_confidence):
                return lines
            unread = [at for at, line in enumerate(lines) if not _is_latin(line)]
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
    return line.confidence >= SURE and len(line.text) >= DENSE * line.length


def _in_other_script(words: Sequence[Word]) -> list[Word]:
    return [w for w in words if w.confidence >= SURE_WORD and NOT_LATIN.search(w.text)]


def _choose(latin: Line, words: Sequence[Word]) -> Line:
    """Between RapidOCR's reading of a line and Tesseract's, on a picture in another script."""
    if (
        latin.confidence >= SURE
        and not NOT_LATIN.search(latin.text)
        and not _in_other_script(words)
    ):
        return latin
    kept = [w for w in words if w.confidence >= SURE_WORD or not _is_english(w.text)]
    return Line(join(kept), latin.corners, confidence(words))


def _is_english(word: str) -> bool:
    return any(map(str.isalpha, word)) and not NOT_LATIN.search(word)
