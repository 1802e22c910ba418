"""Finding near-duplicate memes, among the inputs or against a set of known ones."""

from memefuse.pipeline.deduplicating.search import Copies, Copy, copies

__all__ = ["Copies", "Copy", "copies"]
