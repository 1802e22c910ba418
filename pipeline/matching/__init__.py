"""Telling which memes are copies of one another."""

from memefuse.pipeline.matching.matcher import Matcher, group_copies

__all__ = ["Matcher", "group_copies"]
