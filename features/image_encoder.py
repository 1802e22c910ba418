"""Image encoders from transformers and timm, such as DINOv2, a ResNet or SigLIP's image tower."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from memefuse.features.base import Columns, Encoder, PictureReader, PreparePicture
from memefuse.features.model_kinds import is_dual_encoder, load_tower, require_kind
from memefuse.features.weights import load_model, loading, require_all

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from memefuse.features.device import Device
    from memefuse.features.pixels import Pixels

# Legend key that marks a grid which is not a square over the whole picture.
IRREGULAR_GRID = "irregular_grid"


class ImageEncoder(PictureReader):
    """Gives `embedding` (width,) and `grid` (patches, width).

    A dual encoder's embedding is in the space that it shares with its text tower.
    """

    sequences = ("grid",)
    has_int8 = True

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        from memefuse.features.pixels import ImageProcessor

        model, embed, patch = self._place_network(device)
        processor = ImageProcessor(self, device)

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

        legend = {} if processor.stretches else {IRREGULAR_GRID: True}
        return processor.encoder(model, run, **legend)

    def _place_network(self, device: "Device") -> tuple[Any, Callable[..., Any], object]:
        """The model, the function that runs it, and its patches' size if other tokens lead them."""
        from memefuse.features.siglip.checkpoint import read_tower
        from memefuse.features.siglip.towers import ImageTower

        if device.has_own_siglip and (tower := read_tower(self, ImageTower)):
            device.round_linear_layers(device.place(tower).layers)
            return tower, tower, None
        config = require_kind(self, "image-encoder")
        is_dual = is_dual_encoder(config)
        model, embed = load_tower(self, config, "image") if is_dual else self._load_vision_only()
        patch = getattr(getattr(config, "vision_config", config), "patch_size", None)
        return device.place(model), embed, patch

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
    pooled: Tensor | None = getattr(output, "pooler_output", None)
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


class TimmModel(PictureReader):
    """Gives `embedding` (width,), the classifier's input, and `grid` (cells, channels).

    Attributes:
        model: A timm model name, a Hugging Face repository, or a local folder.
    """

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
        from timm.data.config import resolve_model_data_config
        from timm.data.transforms_factory import create_transform

        from memefuse.features.pixels import Normaliser, crop_then

        model = device.place(self._load_model())
        config = resolve_model_data_config(model)
        resize = partial(_channels_last, create_transform(**config, normalize=False))
        normalise = Normaliser(device, *(255 * np.array(config[key]) for key in ("mean", "std")))

        def forward(pixels: "Tensor") -> "list[Tensor]":
            with device.finer_half():
                maps = model.forward_features(pixels)
                embedding = model.forward_head(maps, pre_logits=True)
            return [embedding, *([_timm_grid(maps, model)] if sequences else [])]

        def run(batch: Sequence["Pixels"]) -> Columns:
            embedding, *grid = device.run(forward, pixels=normalise(batch))
            return {"embedding": embedding, **({"grid": list(grid[0])} if grid else {})}

        prepare = partial(crop_then, resize) if config["crop_mode"] == "center" else resize
        return Encoder(PreparePicture(prepare), run, thread_safe=True)

    def _load_model(self) -> Any:
        from timm.models import create_model

        with loading(self), _noting_missing_weights() as missing:
            if Path(self.model).is_dir():
                source = f"local-dir:{self.model}"
            else:
                source = f"hf-hub:{self.repository()}@{self.revision or 'main'}"
            try:
                model: Any = create_model(source, pretrained=True)
            except KeyError:  # Its config names no architecture of timm's.
                require_kind(self, "timm")
                raise
        classifier = model.pretrained_cfg.get("classifier") or ()  # It is never run.
        unused = (classifier,) if isinstance(classifier, str) else classifier
        require_all(self, [name for name in missing if name.rpartition(".")[0] not in unused])
        return model


@contextmanager
def _noting_missing_weights() -> Iterator[set[str]]:
    """Collect the missing keys, which timm hides for some models, such as Inception v3."""
    from torch.nn.modules.module import register_module_module_registration_hook

    missing: set[str] = set()

    def watch(parent: Any, *_: object) -> None:
        parent.register_load_state_dict_post_hook(lambda _, keys: missing.update(keys.missing_keys))

    with register_module_module_registration_hook(watch):
        yield missing


def _channels_last(transform: Any, image: "Image") -> "Pixels":
    return np.asarray(transform(image).permute(1, 2, 0))


def _timm_grid(maps: "Tensor", model: Any) -> "Tensor":
    """Any of timm's feature layouts as (batch, cells, channels)."""
    if maps.ndim == 3:
        return maps[:, getattr(model, "num_prefix_tokens", 0) :]
    channels_last = getattr(model, "output_fmt", None) == "NHWC" or (
        maps.shape[1] != model.num_features == maps.shape[3]
    )
    return maps.flatten(1, 2) if channels_last else maps.flatten(2).transpose(1, 2)
