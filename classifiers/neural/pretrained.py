"""Building transformers models for fine-tuning. Heads store them whole, so runs need no hub."""

import json
from collections.abc import Collection
from typing import Any

import transformers
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, VisualBertConfig

from memefuse.classifiers.errors import HeadError


def describe(model: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A model's config, and its weights except the pooler's, which no head uses."""
    kinds: Any = transformers.MODEL_MAPPING
    if type(model) is not kinds.get(type(model.config), None):
        raise HeadError(f"a {model.config.model_type} model has no first token to fine-tune.")
    config = json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return config, {n: w for n, w in model.state_dict().items() if not n.startswith("pooler.")}


def bert_to_visual(
    config: dict[str, Any], weights: dict[str, Tensor], region_width: int
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Initialise VisualBERT's config and weights from BERT. Only the visual projection is new."""
    shared = config.keys() & VisualBertConfig().to_dict().keys() - {"model_type", "architectures"}
    visual = VisualBertConfig(visual_embedding_dim=region_width, **{k: config[k] for k in shared})
    copies = {
        f"embeddings.visual_{name}.weight": weights[f"embeddings.{name}.weight"].clone()
        for name in ("token_type_embeddings", "position_embeddings")
    }
    return json.loads(visual.to_json_string(use_diff=False)), weights | copies


def build(config: dict[str, Any], layers: int | None, new: Collection[str] = ()) -> Any:
    """A model to load weights into. With `layers`, only that many top layers and `new` train."""
    config = json.loads(json.dumps(config), object_hook=_without_code)
    model = AutoModel.from_config(AutoConfig.for_model(**config), trust_remote_code=False)
    if hasattr(model, "pooler"):
        model.pooler = None
    if layers is not None:
        for name, weight in model.named_parameters():
            weight.requires_grad_(name.startswith(tuple(new)))
        top_layers(model, layers).requires_grad_()
    return model


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Drop config keys that can name code on the hub, since a run folder may be untrusted."""
    return {k: v for k, v in config.items() if k != "auto_map" and "_implementation" not in k}


def top_layers(model: Any, layers: int) -> nn.Module:
    count = model.config.num_hidden_layers
    stacks = [m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == count]
    if layers > count or not stacks:
        most = f"at most {count}" if stacks else "left out, since its layers share weights"
        raise HeadError(f"`layers` is {layers}. For this model it must be {most}.")
    return stacks[0][count - layers :]
