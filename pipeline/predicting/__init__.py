"""Scoring new memes, with a trained run or with none."""

from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.predict import Tally, predict
from memefuse.pipeline.predicting.prediction import Explanation, Prediction
from memefuse.pipeline.predicting.rank import Ranked, rank
from memefuse.pipeline.predicting.trained import load_model

__all__ = ["Explanation", "Model", "Prediction", "Ranked", "Tally", "load_model", "predict", "rank"]
