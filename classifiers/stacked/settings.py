"""The settings of an MLP, which its head and its training loop share."""

from pydantic import Field

from memefuse.classifiers.weighing import WeighingHead


class MlpSettings(WeighingHead):
    """The fields of `MlpHead`, whose docstring describes them."""

    # Adam compensates for a small input scale, so small weights must shrink further.
    small_share = 0.15

    width: int = Field(default=128, ge=1)
    layers: int = Field(default=1, ge=1)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    learning_rate: float = Field(default=3e-4, gt=0)
    weight_decay: float = Field(default=0.1, ge=0)
    batch_size: int = Field(default=64, ge=1)
    max_checks: int = Field(default=200, ge=1)
    patience: int = Field(default=6, ge=1)
    fusion_width: int = Field(default=128, ge=1)
    auxiliary: str | None = None
    auxiliary_weight: float = Field(default=0.5, gt=0)
