"""MOVED: after.sh deletes this file."""

from memefuse.features.text_encoder import VisualBert

__all__ = ["VisualBert"]
