"""MOVED: after.sh deletes this file."""

from memefuse.features.fitted import digest_layers, load_base

__all__ = ["digest_layers", "load_base"]
