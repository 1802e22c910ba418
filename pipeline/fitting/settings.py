"""The hyperparameters of the `fit` commands. Each is a flag, with its description as the help."""

from pydantic import BaseModel, ConfigDict, Field

from memefuse.features.captions.checkpoint import MOST_WORDS

_SEED = Field(
    0, ge=0, lt=2**31, description="The random seed for initialisation, batch order and dropout."
)


class CaptionerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(8, ge=1, description="Passes over the training captions.")
    width: int = Field(
        256,
        ge=1,
        le=4096,
        description="The size of the word embeddings and of the projected image features.",
    )
    hidden: int = Field(384, ge=1, le=4096, description="The hidden size of each LSTM.")
    words: int = Field(
        MOST_WORDS, ge=1, le=MOST_WORDS, description="The most words in the vocabulary."
    )
    min_count: int = Field(
        5, ge=1, description="Leave words that occur fewer times than this out of the vocabulary."
    )
    captions_per_step: int = Field(96, ge=1, description="The training batch size, in captions.")
    learning_rate: float = Field(0.002, gt=0, description="The peak learning rate of AdamW.")
    seed: int = _SEED


class AdapterSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(2, ge=1, description="Passes over the training texts.")
    rank: int = Field(8, ge=1, le=256, description="The rank of each layer's LoRA update.")
    texts_per_step: int = Field(16, ge=1, description="The training batch size, in texts.")
    learning_rate: float = Field(0.0004, gt=0, description="The peak learning rate of AdamW.")
    seed: int = _SEED


class HateAdapterSettings(AdapterSettings):
    epochs: int = Field(2, ge=1, description="Passes over the training texts, each with new noise.")
    texts_per_step: int = Field(32, ge=1, description="The training batch size, in texts.")
    learning_rate: float = Field(0.0006, gt=0, description="The peak learning rate of AdamW.")
    max_words: int = Field(40, ge=1, description="Leave longer texts out of training.")
