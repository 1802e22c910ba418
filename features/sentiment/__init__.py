"""Sentiment of text and pictures. Each model gives `logits`, negative first and positive last."""

from memefuse.features.sentiment.combined import CombinedSentiment
from memefuse.features.sentiment.probe import SentimentProbe
from memefuse.features.sentiment.t4sa import T4saVgg
from memefuse.features.sentiment.text import TextSentiment

__all__ = ["CombinedSentiment", "SentimentProbe", "T4saVgg", "TextSentiment"]
