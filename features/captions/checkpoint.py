"""A captioner's checkpoint: `captioner.json`, which is read without torch, and its weights."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from memefuse.features.fitted import read_checkpoint_json

FORMAT = 1
DESCRIPTION_FILE = "captioner.json"
SHIPPED = Path(__file__).parent / "shipped"


class Design(BaseModel):
    """The decoder's architecture and sizes."""

    model_config = ConfigDict(frozen=True)

    decoder: str
    summary_width: int = Field(ge=1)
    part_width: int = Field(ge=1)
    width: int = Field(ge=1)  # The size of word embeddings and of projected features.
    hidden: int = Field(ge=1)


class Description(BaseModel):
    """The content of `captioner.json`."""

    format: int = FORMAT
    design: Design
    trained_on: dict[str, Any]  # The signature of the stage whose features it reads.
    training: dict[str, Any]  # The corpus and the settings.
    words: list[str]


def read_description(folder: Path) -> Description:
    return read_checkpoint_json(folder / DESCRIPTION_FILE, Description, "a captioner")
