"""Bringing regions that another program computed into the cache."""

from memefuse.pipeline.importing.importer import ImportResult, import_regions

__all__ = ["ImportResult", "import_regions"]
