"""Optical character recognition (OCR) of the text on a picture."""

from memefuse.features.ocr.engines import Ocr, RapidOcr
from memefuse.features.ocr.tesseract import ByScript, Tesseract

__all__ = ["ByScript", "Ocr", "RapidOcr", "Tesseract"]
