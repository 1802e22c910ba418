"""Scoring new memes with a trained run."""

from memefuse.pipeline.predicting.model import Model, load_model
from memefuse.pipeline.predicting.predict import Tally, predict
from memefuse.pipeline.predicting.prediction import Explanation, Prediction

__all__ = ["Explanation", "Model", "Prediction", "Tally", "load_model", "predict"]
