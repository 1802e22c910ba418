"""The hyperparameters of `fit text-sentiment`. Each is a flag, with its description as the help."""

from pydantic import BaseModel, ConfigDict, Field


class AdapterSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(2, ge=1, description="Passes over the training texts.")
    rank: int = Field(8, ge=1, le=256, description="The rank of each layer's LoRA update.")
    texts_per_step: int = Field(16, ge=1, description="The training batch size, in texts.")
    learning_rate: float = Field(0.0004, gt=0, description="The peak learning rate of AdamW.")
    seed: int = Field(
        0,
        ge=0,
        lt=2**31,
        description="The random seed for initialisation, batch order and dropout.",
    )
