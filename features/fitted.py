"""Base class and checkpoint format of the models that `memefuse fit` trains.

A checkpoint is a folder with the weights and a JSON description, which is read without torch.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, Field

from memefuse.features.base import Extractor, ModelError, Signature

WEIGHTS_FILE = "model.safetensors"

Described = TypeVar("Described", bound=BaseModel)


class Fitted(Extractor):
    """An extractor whose `model` names a shipped checkpoint, or a folder that `fit` wrote."""

    shipped: ClassVar[Path]  # Holds a folder for each shipped model.
    description_file: ClassVar[str]
    mark: ClassVar[str]  # Prefix of the weights' identifier in the cache key.

    @property
    def folder(self) -> Path:
        return self.shipped / self.model if self._is_shipped else Path(self.model)

    @property
    def _is_shipped(self) -> bool:
        return any(path.name == self.model for path in self.shipped.iterdir())

    def locate(self, find: Callable[[str], Path]) -> Self:
        # A shipped one keeps its name, which means the same on every machine.
        return self if self._is_shipped else self.model_copy(update={"model": str(find("model"))})

    def identify(self, digest: Callable[[Path], str]) -> str | None:
        files = (self.folder / name for name in (self.description_file, WEIGHTS_FILE))
        return self.mark + "+".join(digest(path)[:16] for path in files)

    def require_features(self, kind: str, wanted: Signature, stage: str, given: Signature) -> None:
        """Raise ModelError unless `given` matches the training features. `kind` is for `fit`."""
        for key in ("weights", *given):
            if wanted.get(key) != given[key]:
                raise ModelError(
                    f"the model {self.folder.name} was trained on features with the {key} "
                    f"{wanted.get(key)}, and stage {stage} has {given[key]}. "
                    f"Train one on them with `memefuse fit {kind}`."
                )


class Description(BaseModel):
    format: int = 1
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


def read_checkpoint_json(path: Path, kind: type[Described], what: str) -> Described:
    """Parse a checkpoint's JSON as `kind`, refusing a `format` newer than that class's."""
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > kind.model_fields["format"].default:
            raise ModelError(f"{path} has format {content['format']}. Upgrade memefuse.")
        return kind(**content)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise ModelError(f"{path} is not {what}'s description, or is damaged.") from error
