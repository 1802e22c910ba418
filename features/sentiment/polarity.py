"""MOVED: after.sh deletes this file."""

from memefuse.features.sentiment import THREE_CLASSES, TWO_CLASSES, polarity

__all__ = ["THREE_CLASSES", "TWO_CLASSES", "polarity"]
