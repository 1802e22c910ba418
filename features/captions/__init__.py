"""Image captioning models."""

from memefuse.features.captions.captioners import BottomUpTopDown, Captioner, ShowAttendTell
from memefuse.features.captions.vlm import VisionLanguageModel

__all__ = ["BottomUpTopDown", "Captioner", "ShowAttendTell", "VisionLanguageModel"]
