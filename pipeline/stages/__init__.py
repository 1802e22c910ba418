"""Feature extraction: running a recipe's stages on a dataset, and reading the cached results."""

from memefuse.pipeline.stages.export import export
from memefuse.pipeline.stages.extract import StageResult, fill_cache
from memefuse.pipeline.stages.transcribe import transcribe

__all__ = ["StageResult", "export", "fill_cache", "transcribe"]
