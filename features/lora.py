"""Loading a LoRA adapter and its classification head into a pretrained text encoder."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from memefuse.features.base import Extractor, ModelError
from memefuse.features.fitted import WEIGHTS_FILE, AdapterDescription
from memefuse.features.weights import from_pretrained, loading, require_all

# A linear layer's update is `scale` * LAYER.lora_B.weight @ LAYER.lora_A.weight, as in peft.
DOWN, UP = ".lora_A.weight", ".lora_B.weight"


def load_base(base: Extractor, classes: int) -> tuple[Any, set[str]]:
    """The encoder with a new classification head, and the names of the new weights."""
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


def load_adapted(base: Extractor, folder: Path, description: AdapterDescription) -> Any:
    """Load the base model and merge the adapter into it, so that inference costs no more."""
    model, new = load_base(base, len(description.classes))
    adapter = base.model_copy(update={"model": str(folder)})
    with loading(adapter), torch.no_grad():
        weights: dict[str, Tensor] = load_file(folder / WEIGHTS_FILE)
        require_all(adapter, new - weights.keys())
        layers = [name.removesuffix(DOWN) for name in weights if name.endswith(DOWN)]
        if digest_layers(model, layers) != description.base_digest:
            raise ModelError(
                f"the adapter {folder.name} does not fit the weights that {base.model} now holds. "
                "Train it again with `memefuse fit`."
            )
        for layer in layers:
            update = weights[layer + UP].float() @ weights[layer + DOWN].float()
            model.get_submodule(layer).weight += description.scale * update
        for name in new:
            model.get_parameter(name).copy_(weights[name])
    return model
