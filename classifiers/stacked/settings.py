"""The settings of an MLP, which its head and its training loop share."""

from pydantic import Field

from memefuse.classifiers.weighing import WeighingHead


class MlpSettings(WeighingHead):
    small_share = 0.15  # Adam's steps are as long for a faint input, so it must be fainter still.

    width: int = Field(default=128, ge=1)
    layers: int = Field(default=1, ge=1)  # Hidden ones.
    dropout: float = Field(default=0.5, ge=0, lt=1)
    learning_rate: float = Field(default=3e-4, gt=0)
    weight_decay: float = Field(default=0.1, ge=0)
    batch_size: int = Field(default=64, ge=1)
    max_checks: int = Field(default=200, ge=1)  # Of the validation loss.
    patience: int = Field(default=6, ge=1)  # Checks without a gain before a seed stops.
    fusion_width: int = Field(default=128, ge=1)  # Of a gated sum or a product; a bilinear rank.
    auxiliary: str | None = None  # The manifest's column of a second label to learn.
    auxiliary_weight: float = Field(default=0.5, gt=0)
