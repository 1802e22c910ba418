"""Deciding from a transformers checkpoint's config which extractors can load it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from memefuse.features.base import Extractor, ModelError
from memefuse.features.weights import from_pretrained


def require_kind(extractor: Extractor, kind: str) -> Any:
    """The model's config. Raises ModelError unless the extractor named `kind` takes the model."""
    config = read_config(extractor)
    if not (_ACCEPTS | _NEVER_SUGGESTED)[kind](config):
        raise wrong_kind(extractor, config, kind)
    return config


def read_config(extractor: Extractor) -> Any:
    from transformers import AutoConfig

    return from_pretrained(AutoConfig, extractor)


def wrong_kind(extractor: Extractor, config: Any, kind: str) -> ModelError:
    """The error for a model that the extractor named `kind` cannot use."""
    others = [f'"{name}"' for name, takes in _ACCEPTS.items() if name != kind and takes(config)]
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


def _is_image_encoder(config: Any) -> bool:
    reads_pixels = getattr(_base_network(config), "main_input_name", None) == "pixel_values"
    # A detector's or a captioner's last hidden states belong to queries or words, not patches.
    has_decoder = config.is_encoder_decoder or hasattr(config, "text_config")
    is_timm = config.model_type == "timm_wrapper"
    return is_dual_encoder(config) or (reads_pixels and not has_decoder and not is_timm)


def _has_text_tower(config: Any) -> bool:
    return is_dual_encoder(config) or config.model_type == "siglip_text_model"


def _is_text_encoder(config: Any) -> bool:
    return hasattr(config, "vocab_size")


def _has_head(config: Any, task: str, ending: str) -> bool:
    """Whether it has this task's head. A config without `architectures` is left to its weights."""
    saved = _architectures(config)
    return _supports(config, task) and (not saved or any(ending in name for name in saved))


def _supports(config: Any, task: str) -> bool:
    from transformers.models.auto import modeling_auto

    return config.model_type in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES")


def _base_network(config: Any) -> Any:
    from transformers import MODEL_MAPPING

    return MODEL_MAPPING.get(type(config), None)


def _architectures(config: Any) -> list[str]:
    """The config's `architectures`, without custom classes, whose names tell nothing."""
    return [name for name in config.architectures or () if name in _library_names()]


@cache
def _library_names() -> frozenset[str]:
    import transformers

    return frozenset(dir(transformers))  # Slow, hence cached. It imports no model.


def _is_text_classifier(config: Any) -> bool:
    return _has_head(config, "SEQUENCE_CLASSIFICATION", "ForSequenceClassification")


def _is_image_classifier(config: Any) -> bool:
    is_timm = config.model_type == "timm_wrapper"
    return is_timm or _has_head(config, "IMAGE_CLASSIFICATION", "ForImageClassification")


def _is_image_to_text(config: Any) -> bool:
    return _supports(config, "IMAGE_TEXT_TO_TEXT")


# By the extractor's name, the most specific first.
_ACCEPTS: dict[str, Callable[[Any], bool]] = {
    "timm": lambda config: config.model_type == "timm_wrapper",
    "detr": lambda config: config.model_type == "detr",
    "visualbert": lambda config: config.model_type == "visual_bert",
    "vlm": _is_image_to_text,
    "vlm-state": lambda config: _is_image_to_text(config) and not config.is_encoder_decoder,
    "text-classifier": _is_text_classifier,
    "image-classifier": _is_image_classifier,
    "image-encoder": _is_image_encoder,
    "text-tower": _has_text_tower,
    "text-encoder": _is_text_encoder,
}
# Never suggested in errors, since a config does not tell what its classes mean.
_NEVER_SUGGESTED = {"text-sentiment": _is_text_classifier, "hate-text": _is_text_classifier}
