"""Any transformers image encoder: DINOv2, ViT, or the image side of SigLIP or CLIP."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from memefuse.features.base import Columns, Encoder, Extractor
from memefuse.features.model_kinds import is_dual_encoder, load_tower, require_kind
from memefuse.features.weights import load_model

if TYPE_CHECKING:
    from torch import Tensor

    from memefuse.features.device import Device

# Legend key that marks a grid which is not a square over the whole picture.
IRREGULAR_GRID = "irregular_grid"


class ImageEncoder(Extractor):
    """Gives `embedding` (width,) and `grid` (patches, width).

    A dual encoder's embedding is in the space that it shares with its text tower.
    """

    reads = ("image",)
    sequences = ("grid",)
    has_int8 = True

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        from memefuse.features.pixels import ImageProcessor

        config = require_kind(self, "image-encoder")
        model, embed = (
            load_tower(self, config, "image")
            if is_dual_encoder(config)
            else self._load_vision_only()
        )
        device.place(model)
        processor = ImageProcessor(self, device)
        patch = getattr(getattr(config, "vision_config", config), "patch_size", None)

        def forward(**inputs: "Tensor") -> "list[Tensor]":
            with device.finer_half():
                output = embed(**inputs)
            embedding, states = _pool(output, model), output.last_hidden_state
            if not sequences:
                return [embedding]
            return [embedding, _as_grid(states, inputs["pixel_values"], patch)]

        def run(batch: Sequence[Any]) -> Columns:
            embedding, *grid = processor.run(forward, batch)
            if not grid:
                return {"embedding": embedding}
            return {"embedding": embedding, "grid": list(map(_strip_padding, grid[0], batch))}

        return Encoder(
            processor.prepare,
            run,
            legend={} if processor.stretches else {IRREGULAR_GRID: True},
            batch_size=processor.batch_size(model),
            thread_safe=True,
        )

    def _load_vision_only(self) -> tuple[Any, Callable[..., Any]]:
        import torch
        from transformers import AutoModel

        model = load_model(AutoModel, self, unused=("pooler.dense.",))
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None  # ViT's is absent from most checkpoints, and untrained in others.
        if model.config.model_type != "vit_mae":
            return model, model
        model.config.mask_ratio = 0.0

        def unshuffled(pixel_values: "Tensor") -> Any:
            """MAE hides and shuffles patches at random, even in inference."""
            order = torch.arange(model.embeddings.patch_embeddings.num_patches).to(model.device)
            return model(pixel_values, noise=order.expand(len(pixel_values), -1))

        return model, unshuffled


def _pool(output: Any, model: Any) -> "Tensor":
    """The model's own pooling, or else its class token, or else the mean."""
    pooled: Tensor | None = output.get("pooler_output")
    if pooled is not None:
        return pooled.flatten(1)
    states: Tensor = output.last_hidden_state
    if hasattr(getattr(model, "embeddings", None), "cls_token"):
        return states[:, 0]
    return states.float().mean((2, 3) if states.ndim == 4 else 1)


def _as_grid(states: "Tensor", pixels: "Tensor", patch: object) -> "Tensor":
    """As (batch, patches, width), without the class and register tokens that come first."""
    if states.ndim == 4:
        return states.flatten(2).transpose(1, 2)
    if pixels.ndim == 4 and isinstance(patch, int):
        return states[:, -(pixels.shape[2] // patch) * (pixels.shape[3] // patch) :]
    return states


def _strip_padding(grid: Any, prepared: Any) -> Any:
    """Drop the padding of NaFlex, which keeps the aspect ratio and pads to a fixed patch count."""
    is_naflex = isinstance(prepared, dict) and "spatial_shapes" in prepared
    return grid[: prepared["spatial_shapes"].prod()] if is_naflex else grid
