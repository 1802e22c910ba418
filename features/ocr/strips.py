"""MOVED: after.sh deletes this file."""

from memefuse.features.ocr.lines import is_tall

__all__ = ["is_tall"]
