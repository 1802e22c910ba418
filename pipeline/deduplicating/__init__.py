"""Finding edited copies of known memes, or among new ones."""

from memefuse.pipeline.deduplicating.search import Copies, Copy, copies

__all__ = ["Copies", "Copy", "copies"]
