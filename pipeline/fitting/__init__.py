"""`fit`: training the captioners and sentiment models that feature stages use."""

from memefuse.pipeline.fitting.captioner import fit_captioner
from memefuse.pipeline.fitting.sentiment.image import fit_image_sentiment
from memefuse.pipeline.fitting.sentiment.text import fit_text_sentiment

__all__ = ["fit_captioner", "fit_image_sentiment", "fit_text_sentiment"]
