"""MOVED: after.sh deletes this file."""

from memefuse.features.sentiment import DESCRIPTION_FILE, ProbeDescription

__all__ = ["DESCRIPTION_FILE", "ProbeDescription"]
