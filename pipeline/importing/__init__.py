"""Importing precomputed region features and vectors into the cache."""

from memefuse.pipeline.importing.regions import ImportResult, import_regions
from memefuse.pipeline.importing.vectors import VectorImport, import_features

__all__ = ["ImportResult", "VectorImport", "import_features", "import_regions"]
