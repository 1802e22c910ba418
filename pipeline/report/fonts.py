"""The fonts of the plots. They come with the installation, unless a name is in another script."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from matplotlib import get_data_path
from matplotlib.font_manager import fontManager, get_font

from memefuse.pipeline.report.html import PARTS

log = logging.getLogger(__name__)

# In order of preference. Embedding from the whole of DejaVu Sans would triple a PDF's drawing time.
BUNDLED = {
    "DejaVu Sans ASCII": PARTS / "DejaVuSansASCII.ttf",
    "DejaVu Sans": Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"),
    "Noto Sans Bengali": PARTS / "NotoSansBengali.ttf",
}


def font_families(names: Iterable[str]) -> list[str]:
    """The families that have the characters of `names`. It warns of any that no font has."""
    _register_bundled()
    families, missing = [*BUNDLED], set("".join(names)) - {"\n"}
    for path in BUNDLED.values():
        missing -= _characters(str(path))
    for font in sorted(fontManager.ttflist, key=lambda font: font.name) if missing else []:
        # Only TrueType outlines embed correctly, and Last Resort has a box for every character.
        is_regular = (font.style, font.weight) == ("normal", 400)
        is_usable = font.fname.lower().endswith(".ttf") and not font.name.startswith("Last Resort")
        if missing and is_regular and is_usable and missing & _characters(font.fname):
            families.append(font.name)
            missing -= _characters(font.fname)
    if missing:
        _warn_of("".join(sorted(missing)))
    return [*families, "sans-serif"]


@cache
def _register_bundled() -> None:
    for path in BUNDLED.values():
        fontManager.addfont(path)


@cache
def _characters(path: str) -> frozenset[str]:
    with suppress(OSError, RuntimeError):  # The font has been removed, or has only bitmaps.
        return frozenset(map(chr, get_font(path).get_charmap()))
    return frozenset()


@cache
def _warn_of(characters: str) -> None:
    log.warning(
        "matplotlib knows no TrueType font with the characters %s, so the PDF plots show boxes "
        "for them. The SVG plots have them as text.",
        characters,
    )
