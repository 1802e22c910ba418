"""Near-duplicate detection for memes: keypoint search, alignment and pixel comparison."""

from memefuse.pipeline.matching.families import Families, Kin, find_families
from memefuse.pipeline.matching.known import KnownMemes
from memefuse.pipeline.matching.matcher import Matcher, SketchedMemes, group_copies

__all__ = [
    "Families",
    "Kin",
    "KnownMemes",
    "Matcher",
    "SketchedMemes",
    "find_families",
    "group_copies",
]
