"""Deciding from a transformers checkpoint's config which extractors can load it, and how."""

from collections.abc import Callable, Collection
from importlib import import_module
from typing import Any, Literal

from memefuse.features.base import Extractor, ModelError
from memefuse.features.weights import from_pretrained, load_model

# These are never suggested in errors, since a config does not tell what its classes mean.
_TAKES_AS = {"text-sentiment": "text-classifier", "hate-text": "text-classifier"}
SIGLIP_TOWERS = {
    "siglip": {"image": "SiglipVisionModel", "text": "SiglipTextModel"},
    "siglip2": {"image": "Siglip2VisionModel", "text": "Siglip2TextModel"},
    "siglip_text_model": {"text": "SiglipTextModel"},
}


def require_kind(extractor: Extractor, kind: str) -> Any:
    """The model's config. Raises ModelError unless the extractor named `kind` takes the model."""
    config = read_config(extractor)
    if _TAKES_AS.get(kind, kind) not in _kinds_for(config):
        raise wrong_kind(extractor, config, kind)
    return config


def read_config(extractor: Extractor) -> Any:
    from transformers import AutoConfig

    return from_pretrained(AutoConfig, extractor)


def wrong_kind(extractor: Extractor, config: Any, kind: str) -> ModelError:
    """The error for a model that the extractor named `kind` cannot use."""
    others = [f'"{name}"' for name in _kinds_for(config) if name != kind]
    saved_as = "".join(f" ({name})" for name in _architectures(config)[:1])
    what = f"{config.model_type} model{saved_as}"
    way_out = "No other takes it either, so choose another `model`."
    if others:
        way_out = f"Set the stage's `extractor` to {' or '.join(others)}."
    if kind != "sentence-encoder" and '"text-encoder"' in others:
        way_out += ' A sentence-transformers model keeps its own pooling with "sentence-encoder".'
    return ModelError(
        f'{extractor.model} is a {what}, which the extractor "{kind}" does not take. {way_out}'
    )


def is_dual_encoder(config: Any) -> bool:
    """Whether it embeds pictures and texts in one space, as CLIP and SigLIP do."""
    network = _base_network(config)
    has_both = all(hasattr(network, f"get_{part}_features") for part in ("image", "text"))
    return has_both and not any("Generation" in name for name in _architectures(config))


def load_tower(
    extractor: Extractor, config: Any, part: Literal["image", "text"]
) -> tuple[Any, Callable[..., Any]]:
    """The model, and the function whose `pooler_output` is the embedding in the shared space."""
    import transformers

    if config.model_type in SIGLIP_TOWERS:  # Each holds its own projection.
        tower = load_model(getattr(transformers, SIGLIP_TOWERS[config.model_type][part]), extractor)
        return tower, tower
    model = load_model(transformers.AutoModel, extractor)
    setattr(model, "text_model" if part == "image" else "vision_model", None)  # To save memory.
    return model, getattr(model, f"get_{part}_features")


def _kinds_for(config: Any) -> list[str]:
    """The names of the extractors that take the model, the most specific first."""
    from transformers.models.auto import modeling_auto as auto

    family, saved = config.model_type, _architectures(config)

    def has_head(families: Collection[str], ending: str) -> bool:
        """A config without `architectures` is left to its weights."""
        return family in families and (not saved or any(ending in name for name in saved))

    is_dual, is_timm = is_dual_encoder(config), family == "timm_wrapper"
    writes = family in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    reads_pixels = getattr(_base_network(config), "main_input_name", None) == "pixel_values"
    # A detector's or a captioner's last hidden states belong to queries or words, not patches.
    has_decoder = config.is_encoder_decoder or hasattr(config, "text_config")
    for_text = auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES
    for_images = auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    takes = {
        "timm": is_timm,
        "detr": family == "detr",
        "visualbert": family == "visual_bert",
        "vlm": writes,
        "vlm-state": writes and not config.is_encoder_decoder,
        "text-classifier": has_head(for_text, "ForSequenceClassification"),
        "image-classifier": is_timm or has_head(for_images, "ForImageClassification"),
        "image-encoder": is_dual or (reads_pixels and not has_decoder and not is_timm),
        "text-tower": is_dual or family == "siglip_text_model",
        "text-encoder": hasattr(config, "vocab_size"),
    }
    return [name for name in takes if takes[name]]


def _base_network(config: Any) -> Any:
    from transformers import MODEL_MAPPING

    return MODEL_MAPPING.get(type(config), None)


def _architectures(config: Any) -> list[str]:
    """The config's `architectures`, without custom classes, whose names tell nothing."""
    own = import_module("transformers").__all__
    return [name for name in config.architectures or () if name in own]
