"""Training a head on cached features."""

from memefuse.pipeline.runs.run_folder import Run
from memefuse.pipeline.training.train import train

__all__ = ["Run", "train"]
