"""`fit`: training the small models that stages use."""

from memefuse.pipeline.fitting.captioner import fit_captioner

__all__ = ["fit_captioner"]
