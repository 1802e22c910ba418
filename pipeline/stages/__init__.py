"""Running stages: from a dataset and a recipe to rows in the cache, and back out."""

from memefuse.pipeline.stages.export import export
from memefuse.pipeline.stages.extract import StageResult, extract, fill_cache
from memefuse.pipeline.stages.transcribe import transcribe

__all__ = ["StageResult", "export", "extract", "fill_cache", "transcribe"]
