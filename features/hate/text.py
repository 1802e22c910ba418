"""MOVED: after.sh deletes this file."""

from memefuse.features.hate import CLASSES, DESCRIPTION_FILE, MENTION, HateText, plain

__all__ = ["CLASSES", "DESCRIPTION_FILE", "MENTION", "HateText", "plain"]
