"""The checkpoint format of the sentiment models that `memefuse fit` trains."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from memefuse.features.base import FOLDER_MARK
from memefuse.features.fitted import Fitted

FORMAT = 1
DESCRIPTION_FILE = "sentiment.json"


class FittedSentiment(Fitted):
    shipped = Path(__file__).parent / "shipped"
    description_file = DESCRIPTION_FILE
    mark = FOLDER_MARK

    vectors = ("logits",)


class Description(BaseModel):
    format: int = FORMAT
    classes: list[str] = Field(min_length=2)
    training: dict[str, Any]  # The corpus and the settings.


class AdapterDescription(Description):
    kind: Literal["adapter"] = "adapter"
    base_model: str
    base_revision: str | None
    base_digest: str  # The digest of the base weights that the adapter updates.
    scale: float  # The factor on each low-rank update.
    lower_case: bool  # The corpus had no capitals, so the model must be given none.
    language: str


class ProbeDescription(Description):
    kind: Literal["probe"] = "probe"
    trained_on: dict[str, Any]  # The signature of the stage whose embedding it reads.
