"""`fit`: training the captioners, and the sentiment and hate models, that feature stages use."""

from memefuse.pipeline.fitting.captioner import fit_captioner
from memefuse.pipeline.fitting.hate import fit_hate_text
from memefuse.pipeline.fitting.sentiment import fit_image_sentiment, fit_text_sentiment

__all__ = ["fit_captioner", "fit_hate_text", "fit_image_sentiment", "fit_text_sentiment"]
