"""Base class of text classifiers that are a LoRA adapter from `fit`, or a whole hub model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field

from memefuse.features.base import Extractor, TextReader
from memefuse.features.fitted import AdapterDescription, Fitted, read_checkpoint_json
from memefuse.features.model_kinds import require_kind
from memefuse.features.text_encoder import TextEncoder, require_positions
from memefuse.features.weights import load_model


class AdaptedClassifier(Fitted, TextReader):
    """A text classifier.

    Attributes:
        max_tokens: The number of tokens to which a text is truncated.
    """

    max_tokens: int = Field(default=128, ge=3)

    @property
    def adapter(self) -> AdapterDescription | None:
        """The adapter's description, or None if `model` is a transformers classifier."""
        path = self.folder / self.description_file
        is_adapter = path.is_file()
        return read_checkpoint_json(path, AdapterDescription, "an adapter") if is_adapter else None

    @property
    def own_language(self) -> str:
        return adapter.language if (adapter := self.adapter) else "en"

    def identify(self, digest: Callable[[Path], str]) -> str | None:
        is_adapter = (self.folder / self.description_file).is_file()
        return super().identify(digest) if is_adapter else None

    def load_classifier(self, kind: str) -> tuple[Any, Extractor, list[str]]:
        """The model, the extractor that has its tokenizer, and its class names."""
        source: Extractor = self
        if adapter := self.adapter:
            from memefuse.features.lora import load_adapted

            source = TextEncoder(model=adapter.base_model, revision=adapter.base_revision)
            model, classes = load_adapted(source, self.folder, adapter), adapter.classes
        else:
            from transformers import AutoModelForSequenceClassification

            require_kind(self, kind)
            model = load_model(AutoModelForSequenceClassification, self)
            classes = [str(model.config.id2label[i]) for i in range(model.config.num_labels)]
        require_positions(model, self, self.max_tokens)
        return model, source, classes
