"""Base class and checkpoint format of the models that `memefuse fit` trains.

A checkpoint is a folder with the weights and a JSON description, which is read without torch.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, Field

from memefuse.features.base import Extractor, ModelError, Signature
from memefuse.features.classifier import TextClassifier
from memefuse.features.text_encoder import TextEncoder, Tokenizer, require_positions
from memefuse.features.weights import from_pretrained, loading, require_all

WEIGHTS_FILE = "model.safetensors"

Described = TypeVar("Described", bound=BaseModel)

# A linear layer's update is `scale` * LAYER.lora_B.weight @ LAYER.lora_A.weight, as in peft.
DOWN, UP = ".lora_A.weight", ".lora_B.weight"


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
        # Which picture the features are of does not change their space.
        wanted, given = (
            {**own, "settings": {n: v for n, v in own["settings"].items() if n != "picture"}}
            for own in (wanted, given)
        )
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


class AdaptedClassifier(Fitted, TextClassifier):
    """Base class of text classifiers that are an adapter from `fit`, or a whole hub model."""

    @property
    def adapter(self) -> AdapterDescription | None:
        """The adapter's description, or None if `model` is a transformers classifier."""
        if not (path := self.folder / self.description_file).is_file():
            return None
        return read_checkpoint_json(path, AdapterDescription, "an adapter")

    @property
    def own_language(self) -> str:
        return adapter.language if (adapter := self.adapter) else "en"

    def identify(self, digest: Callable[[Path], str]) -> str | None:
        is_adapter = (self.folder / self.description_file).is_file()
        return super().identify(digest) if is_adapter else None

    def load_classifier(self, kind: str) -> tuple[Any, Tokenizer]:
        """An adapter is merged into its base model, so that inference costs no more."""
        from safetensors.torch import load_file

        if not (adapter := self.adapter):
            return super().load_classifier(kind)
        base = TextEncoder(model=adapter.base_model, revision=adapter.base_revision)
        model, new = load_base(base, len(adapter.classes))
        model.requires_grad_(False).config.id2label = dict(enumerate(adapter.classes))
        own = self.model_copy(update={"model": str(self.folder)})
        with loading(own):
            weights = load_file(self.folder / WEIGHTS_FILE)
            require_all(own, new - weights.keys())
            layers = [name.removesuffix(DOWN) for name in weights if name.endswith(DOWN)]
            if digest_layers(model, layers) != adapter.base_digest:
                raise ModelError(
                    f"the adapter {self.folder.name} does not fit the weights that {base.model} "
                    "now holds. Train it again with `memefuse fit`."
                )
            for layer in layers:
                update = weights[layer + UP].float() @ weights[layer + DOWN].float()
                model.get_submodule(layer).weight += adapter.scale * update
            for name in new:
                model.get_parameter(name).copy_(weights[name])
        require_positions(model, self, self.max_tokens)
        return model, Tokenizer(base, self.max_tokens)


def load_base(base: Extractor, classes: int) -> tuple[Any, set[str]]:
    """The encoder with a new classification head, and the names of the new weights."""
    import torch
    from transformers import AutoModelForSequenceClassification

    model, report = from_pretrained(
        AutoModelForSequenceClassification,
        base,
        num_labels=classes,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,  # It may come with a head for other classes.
        output_loading_info=True,
    )
    inside = f"{model.base_model_prefix}."
    new = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    new |= {name for name, _ in model.named_parameters() if not name.startswith(inside)}
    require_all(base, [n for n in new if n.startswith(inside) and ".pooler." not in n])
    return model, new


def digest_layers(model: Any, layers: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for layer in sorted(layers):
        digest.update(model.get_submodule(layer).weight.detach().contiguous().numpy())
    return digest.hexdigest()
