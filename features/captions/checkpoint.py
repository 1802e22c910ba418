"""A captioner's folder: `captioner.json`, which is read without torch, beside its weights."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from memefuse.features.base import ModelError

FORMAT = 1
DESCRIPTION_FILE = "captioner.json"
WEIGHTS_FILE = "model.safetensors"
SHIPPED = Path(__file__).parent / "shipped"


class Design(BaseModel):
    model_config = ConfigDict(frozen=True)

    decoder: str
    summary_width: int = Field(ge=1)
    part_width: int = Field(ge=1)
    width: int = Field(ge=1)  # Of words, and of projected features.
    hidden: int = Field(ge=1)


class Description(BaseModel):
    format: int = FORMAT
    design: Design
    trained_on: dict[str, Any]  # The signature of the stage whose features it reads.
    training: dict[str, Any]  # The corpus and the settings.
    words: list[str]


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION_FILE
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT:
            raise ModelError(f"{path} has format {content['format']}. Upgrade memefuse.")
        return Description(**content)
    except (OSError, ValueError, KeyError, TypeError, RecursionError, ValidationError) as error:
        raise ModelError(f"{path} is not a captioner's description, or is damaged.") from error
