"""Any timm image model, with the preprocessing that is kept with its weights."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from memefuse.features.base import Columns, Encoder, Extractor, PreparePicture
from memefuse.features.model_kinds import require_kind
from memefuse.features.weights import loading, require_all

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from memefuse.features.device import Device
    from memefuse.features.pixels import Pixels


class TimmModel(Extractor):
    """Gives `embedding` (width,), the classifier's input, and `grid` (cells, channels).

    Attributes:
        model: A timm model name, a Hugging Face repository, or a local folder.
    """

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
        from timm.data.config import resolve_model_data_config
        from timm.data.transforms_factory import create_transform

        from memefuse.features.pixels import Normaliser

        model = device.place(self._load_model())
        config = resolve_model_data_config(model)
        resize = create_transform(**config, normalize=False)
        normalise = Normaliser(device, *(255 * np.array(config[key]) for key in ("mean", "std")))

        def forward(pixels: "Tensor") -> "list[Tensor]":
            with device.finer_half():
                maps = model.forward_features(pixels)
                embedding = model.forward_head(maps, pre_logits=True)
            return [embedding, *([_as_grid(maps, model)] if sequences else [])]

        def run(batch: Sequence["Pixels"]) -> Columns:
            embedding, *grid = device.run(forward, pixels=normalise(batch))
            return {"embedding": embedding, **({"grid": list(grid[0])} if grid else {})}

        prepare = PreparePicture(partial(_resize, resize, config["crop_mode"] == "center"))
        return Encoder(prepare, run, thread_safe=True)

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


def _resize(transform: Any, crops: bool, image: "Image") -> "Pixels":
    from memefuse.features.pixels import crop_to_middle

    return np.asarray(transform(crop_to_middle(image) if crops else image).permute(1, 2, 0))


def _as_grid(maps: "Tensor", model: Any) -> "Tensor":
    """Any of timm's feature layouts as (batch, cells, channels)."""
    if maps.ndim == 3:
        return maps[:, getattr(model, "num_prefix_tokens", 0) :]
    channels_last = getattr(model, "output_fmt", None) == "NHWC" or (
        maps.shape[1] != model.num_features == maps.shape[3]
    )
    return maps.flatten(1, 2) if channels_last else maps.flatten(2).transpose(1, 2)
