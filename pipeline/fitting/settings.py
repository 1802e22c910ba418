"""The settings of `fit captioner`. Each is a flag, with its description as the help."""

from pydantic import BaseModel, ConfigDict, Field

from memefuse.features.captions.vocabulary import MOST_WORDS


class CaptionerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(8, ge=1, description="Passes over the training captions.")
    width: int = Field(256, ge=1, le=4096, description="The width of words and of features.")
    hidden: int = Field(384, ge=1, le=4096, description="The width of each LSTM.")
    words: int = Field(MOST_WORDS, ge=1, le=MOST_WORDS, description="The largest vocabulary.")
    min_count: int = Field(5, ge=1, description="Rarer words are left out of the vocabulary.")
    captions_per_step: int = Field(96, ge=1, description="The batch size of training.")
    learning_rate: float = Field(0.002, gt=0, description="AdamW's rate at its peak.")
    seed: int = Field(0, ge=0, lt=2**31, description="For weights, batches and dropout.")
