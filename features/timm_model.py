"""Any timm image model, with the preprocessing that is kept with its weights."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memefuse.features.base import Columns, Encoder, Extractor, Inputs
from memefuse.features.weights import loading

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from memefuse.features.device import Device

MAX_ASPECT = 32


class TimmModel(Extractor):
    """Gives `embedding` (width,), the classifier's input, and `grid` (cells, channels)."""

    reads = ("image",)
    sequences = ("grid",)

    def repository(self) -> str:
        if "/" in self.model:
            return self.model
        from timm.models import get_pretrained_cfg

        config = get_pretrained_cfg(self.model)
        if config is None or not config.hf_hub_id:
            raise ValueError("timm has no released weights of that name")
        return config.hf_hub_id

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        import torch
        from timm.data.config import resolve_model_data_config
        from timm.data.transforms_factory import create_transform

        model = device.place(self._load_model())
        config = resolve_model_data_config(model)
        transform = create_transform(**config)

        def prepare(inputs: Inputs) -> Any:
            crops = config["crop_mode"] == "center"
            return transform(_shorten(inputs["image"]) if crops else inputs["image"])

        def forward(pixels: "Tensor") -> "list[Tensor]":
            maps = model.forward_features(pixels)
            embedding = model.forward_head(maps, pre_logits=True)
            return [embedding, *([_as_grid(maps, model)] if sequences else [])]

        def run(batch: Sequence["Tensor"]) -> Columns:
            embedding, *grid = device.run(forward, pixels=torch.stack(list(batch)))
            return {"embedding": embedding, **({"grid": list(grid[0])} if grid else {})}

        return Encoder(prepare, run)

    def _load_model(self) -> Any:
        from timm.models import create_model

        with loading(self):
            if Path(self.model).is_dir():
                source = f"local-dir:{self.model}"
            else:
                source = f"hf-hub:{self.repository()}@{self.revision or 'main'}"
            # The classifier stays on, because timm stops loading strictly without it.
            return create_model(source, pretrained=True)


def _shorten(image: "Image") -> "Image":
    """The middle of a long strip. Scaling it whole before the centre crop would take gigabytes."""
    width, height = image.size
    side = min(width, height) * MAX_ASPECT
    left, top = max(0, (width - side) // 2), max(0, (height - side) // 2)
    return image.crop((left, top, width - left, height - top)) if left or top else image


def _as_grid(maps: "Tensor", model: Any) -> "Tensor":
    """Any of timm's feature layouts as (batch, cells, channels)."""
    if maps.ndim == 3:
        return maps[:, getattr(model, "num_prefix_tokens", 0) :]
    channels_last = getattr(model, "output_fmt", None) == "NHWC" or (
        maps.shape[1] != model.num_features == maps.shape[3]
    )
    return maps.flatten(1, 2) if channels_last else maps.flatten(2).transpose(1, 2)
