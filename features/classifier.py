"""Embeddings and logits from any transformers text or image classifier."""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from memefuse.features.base import (
    Columns,
    Encoder,
    Extractor,
    ModelError,
    PictureReader,
    TextReader,
)
from memefuse.features.model_kinds import require_kind
from memefuse.features.text_encoder import Tokenizer, require_positions
from memefuse.features.weights import load_model

if TYPE_CHECKING:
    from torch import Tensor

    from memefuse.features.device import Device

VECTORS = ("embedding", "logits")


class TextClassifier(TextReader):
    """Gives `logits` (classes,), and `embedding` (width,), the input of the output layer.

    Attributes:
        max_tokens: The number of tokens to which a text is truncated.
    """

    vectors: ClassVar[tuple[str, ...]] = VECTORS

    max_tokens: int = Field(default=128, ge=3)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        model, tokenizer = self.load_classifier("text-classifier")
        classifier = _Classifier(model, self, device)

        def run(texts: Sequence[str]) -> Columns:
            return dict(zip(VECTORS, tokenizer.run(device, classifier.forward, texts), strict=True))

        return tokenizer.encoder(device, run, **classifier.legend)

    def load_classifier(self, kind: str) -> tuple[Any, Tokenizer]:
        """The model and its tokenizer. `kind` is the extractor's name, for errors."""
        from transformers import AutoModelForSequenceClassification

        require_kind(self, kind)
        model = load_model(AutoModelForSequenceClassification, self)
        require_positions(model, self, self.max_tokens)
        tokenizer = Tokenizer(self, self.max_tokens)
        if model.config.pad_token_id is None:  # A decoder finds each text's last token by it.
            model.config.pad_token_id = tokenizer.pad_token_id
        return model, tokenizer


class ImageClassifier(PictureReader):
    """Gives `logits` (classes,), and `embedding` (width,), the input of the output layer."""

    vectors = VECTORS

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        from transformers import AutoModelForImageClassification

        from memefuse.features.pixels import ImageProcessor

        require_kind(self, "image-classifier")
        model = load_model(AutoModelForImageClassification, self)
        classifier, processor = _Classifier(model, self, device), ImageProcessor(self, device)

        def forward(**inputs: "Tensor") -> "list[Tensor]":
            with device.finer_half():
                return classifier.forward(**inputs)

        def run(batch: Sequence[Any]) -> Columns:
            return dict(zip(VECTORS, processor.run(forward, batch), strict=True))

        return processor.encoder(model, run, **classifier.legend)


def class_names(model: Any) -> list[str]:
    return [str(model.config.id2label[index]) for index in range(model.config.num_labels)]


class _Classifier:
    """A classifier split before its output layer, so that the layer's input can be returned.

    Each model family pools in its own way, and this leaves the pooling to the model.
    """

    def __init__(self, model: Any, extractor: Extractor, device: "Device") -> None:
        from torch import nn

        config = model.config
        self.legend: dict[str, Any] = {"classes": class_names(model)}
        if config.problem_type == "multi_label_classification":
            self.legend["multi_label"] = True
        layers = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, nn.Linear) and layer.out_features == config.num_labels
        }
        # DeiT and its kin average their own output layer with a distilled one.
        if not layers or any(re.search(r"distillation|_distill|dist_|_dist", n) for n in layers):
            raise ModelError(
                f"the logits of {extractor.model} do not come from one linear layer. Use it as "
                'an encoder: set the stage\'s `extractor` to "image-encoder" or "text-encoder".'
            )
        name, layer = layers.popitem()
        model.set_submodule(name, nn.Identity())
        self._body, self._output, self._device = device.place(model), device.place(layer), device

    def forward(self, **inputs: "Tensor") -> "list[Tensor]":
        state = self._body(**inputs).logits.float()
        with self._device.precision(half=False):
            return [state, self._output(state)]
