"""Text classifiers that are a pretrained encoder with a LoRA adapter and a head of their own."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from memefuse.features.base import Extractor, ModelError
from memefuse.features.classifier import TextClassifier
from memefuse.features.fitted import WEIGHTS_FILE, AdapterDescription, Fitted, read_checkpoint_json
from memefuse.features.text_encoder import TextEncoder, Tokenizer, require_positions
from memefuse.features.weights import from_pretrained, loading, require_all

# A linear layer's update is `scale` * LAYER.lora_B.weight @ LAYER.lora_A.weight, as in peft.
DOWN, UP = ".lora_A.weight", ".lora_B.weight"


class AdaptedClassifier(Fitted, TextClassifier):
    """Base class of text classifiers that are an adapter from `fit`, or a whole hub model."""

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
