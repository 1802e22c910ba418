"""MOVED: after.sh deletes this file."""

from memefuse.features.text_encoder import Tokenizer

__all__ = ["Tokenizer"]
