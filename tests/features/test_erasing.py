"""The eraser, with the real detector, on pictures drawn here."""

import io

import numpy as np
import pytest
from PIL import Image

from memefuse.features import EXTRACTORS
from memefuse.features.device import Device
from memefuse.features.ocr.engines import Runtime, load_rapidocr
from memefuse.features.ocr.erasing import Eraser

from contract import check_contract
from helpers import BENGALI, lettered
from pictures import photo, screenshot, write

pytestmark = pytest.mark.weights

SIZE = (512, 512)  # So that the eraser does not scale it.


def erase(*pictures):
    files = Eraser().load(Device("cpu"))([{"image": each} for each in pictures])["picture"]
    return [Image.open(io.BytesIO(file.tobytes())) for file in files]


def test_keeps_the_contract():
    check_contract(Eraser(size=128))


def test_ocr_reads_nothing_afterwards():
    pictures = [
        lettered({(20, 20): "WHEN THE KETTLE", (20, 260): "finally sings"}),
        write(photo(0, SIZE), "quietly jumping", "yellow").rotate(12),
        screenshot(["the garden is green", "and the river is wide"] * 6),
    ]
    read = EXTRACTORS["rapidocr"]().load(Device("cpu"))
    before, after = (
        read([{"image": each} for each in own])["text"] for own in (pictures, erase(*pictures))
    )
    assert all(len(text.split()) >= 2 for text in before)
    assert after.tolist() == ["", "", ""]


def test_a_script_that_the_engine_cannot_read_is_erased_too():
    detect = load_rapidocr(Runtime("cpu", 1), recognise=False)
    printed = lettered({(20, 40): BENGALI[0]})
    assert detect(printed).boxes is not None
    assert detect(erase(printed)[0]).boxes is None


def test_the_photo_is_left_and_the_words_leave_no_shape():
    plain = photo(1, SIZE)
    erased, untouched = erase(write(plain.copy(), stroke_width=3, stroke_fill="black"), plain)
    changes = [abs(np.asarray(each, int) - plain).max(2) for each in (erased, untouched)]
    assert changes[1].max() < 16 and changes[0][160:].max() < 16  # JPEG's noise.
    # The photo's values run from 60 to 160, and the letters are white and black.
    assert np.min(erased) > 30 and np.max(erased) < 190
