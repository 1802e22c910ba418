"""MOVED: after.sh deletes this file."""

from memefuse.features.formulas import HATE_WEIGHT, Ranking

__all__ = ["HATE_WEIGHT", "Ranking"]
