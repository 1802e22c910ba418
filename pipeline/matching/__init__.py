"""Near-duplicate detection for memes: keypoint search, alignment and pixel comparison."""

from memefuse.pipeline.matching.families import Families, Kin, find_families
from memefuse.pipeline.matching.matcher import Matcher, group_copies

__all__ = ["Families", "Kin", "Matcher", "find_families", "group_copies"]
