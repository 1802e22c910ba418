"""Training a head on cached features, and the run folder that results."""

from memefuse.pipeline.training.train import Run, train

__all__ = ["Run", "train"]
