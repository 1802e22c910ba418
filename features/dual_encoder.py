"""Loading the image or the text tower of a dual encoder, such as CLIP or SigLIP."""

from collections.abc import Callable
from typing import Any, Literal

from memefuse.features.base import Extractor
from memefuse.features.weights import load_model

SIGLIP_TOWERS = {
    "siglip": {"image": "SiglipVisionModel", "text": "SiglipTextModel"},
    "siglip2": {"image": "Siglip2VisionModel", "text": "Siglip2TextModel"},
    "siglip_text_model": {"text": "SiglipTextModel"},
}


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
