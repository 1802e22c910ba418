"""MOVED: after.sh deletes this file."""

from memefuse.features.image_encoder import TimmModel

__all__ = ["TimmModel"]
