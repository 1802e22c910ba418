"""Image sentiment from the VGG-19 that Vadicamo et al. trained on T4SA and released."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from pickle import UnpicklingError
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from PIL import Image
from pydantic import Field

from memefuse.features.base import Columns, Encoder, PictureReader, PreparePicture
from memefuse.features.sentiment.polarity import THREE_CLASSES
from memefuse.features.unpickle import read_npy, unpickle
from memefuse.features.weights import loading, require_all

if TYPE_CHECKING:
    from torch import nn

    from memefuse.features.device import Device
    from memefuse.features.pixels import Pixels

RELEASES = (
    "https://github.com/fabiocarrara/visual-sentiment-analysis/releases/download/torch-models"
)
RELEASED = ("vgg19_finetuned_all", "vgg19_finetuned_fc6+")
SIDE = 224
BGR_MEANS = np.array([116.8007, 121.2751, 130.4602], np.float32)
BLOCKS = [
    [f"conv{block}_{number + 1}" for number in range(depth)]
    for block, depth in enumerate((2, 2, 4, 4, 4), 1)
]
DENSE = ["fc6_1", "fc7_1", "fc8-retrain_1"]


class T4saVgg(PictureReader):
    """Gives `logits` (3,), for negative, neutral and positive.

    Attributes:
        model: The name of a released model, or a file in the same format.
    """

    vectors = ("logits",)
    remedy = (
        f"Download {RELEASES}/{RELEASED[0]}.pth, and set the stage's `model` in a recipe to that "
        "file."
    )

    model: str = Field(default=RELEASED[0], min_length=1)
    revision: None = None

    def locate(self, find: Callable[[str], Path]) -> Self:
        if self.model in RELEASED:
            return self
        return self.model_copy(update={"model": str(find("model"))})

    def identify(self, digest: Callable[[Path], str]) -> str:
        return f"t4sa@{self.model if self.model in RELEASED else digest(Path(self.model))}"

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        from memefuse.features.pixels import Normaliser

        with loading(self):
            layers = _read_layers(self._file())
            require_all(self, {*DENSE}.union(*BLOCKS) - layers.keys())
            model = device.place(_build(layers))
        normalise = Normaliser(device, BGR_MEANS, std=1)

        def run(batch: Sequence["Pixels"]) -> Columns:
            [logits] = device.run(lambda pixels: [model(pixels)], pixels=normalise(batch))
            return {"logits": logits}

        legend = {"classes": THREE_CLASSES}
        return Encoder(PreparePicture(_as_bgr), run, legend=legend, thread_safe=True)

    def _file(self) -> Path:
        from torch import hub

        if self.model not in RELEASED:
            return Path(self.model)
        path = Path(hub.get_dir(), "checkpoints", f"{self.model}.pth")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # torch does not notice a truncated download, so parse it before keeping it.
            with TemporaryDirectory(dir=path.parent) as folder:
                hub.download_url_to_file(
                    f"{RELEASES}/{path.name}", str(new := Path(folder, path.name))
                )
                try:
                    _read_layers(new)
                except (EOFError, ValueError, UnpicklingError):
                    raise OSError("its download broke off. Try again") from None
                new.replace(path)
        return path


def _as_bgr(image: Image.Image) -> "Pixels":
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))[:, :, ::-1]


def _read_layers(path: Path) -> dict[str, Any]:
    """The released file is what `np.save` makes of a dict. A plain pickle of one is read too."""
    with path.open("rb") as file:
        is_npy = file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX
        file.seek(0)
        content = read_npy(path) if is_npy else np.asarray(unpickle(file), object)
    if content.shape or not isinstance(layers := content.item(), dict):
        raise ValueError(f"{path.name} holds no dictionary of layers")
    return layers


def _build(layers: Mapping[str, Any]) -> "nn.Sequential":
    """Build VGG-19 with the widths of the stored weights, checking that the layers fit together."""
    import torch
    from torch import nn

    def filled(name: str, kind: Any, inputs: int, **options: int) -> Any:
        weight, bias = (np.array(layers[name][part], np.float32) for part in ("weights", "bias"))
        outputs = len(THREE_CLASSES) if name == DENSE[-1] else len(weight)
        layer = kind(inputs, outputs, device="meta", **options)
        if weight.shape != layer.weight.shape or bias.size != outputs:
            raise ValueError(f"{name} has the shape {weight.shape}, not {(*layer.weight.shape,)}")
        state = {"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias.ravel())}
        layer.load_state_dict(state, assign=True)
        return layer

    model, width = nn.Sequential(), 3
    for block in BLOCKS:
        for name in block:
            model.extend([filled(name, nn.Conv2d, width, kernel_size=3, padding=1), nn.ReLU()])
            width = len(layers[name]["weights"])
        model.append(nn.MaxPool2d(2))
    model.append(nn.Flatten())
    width *= (SIDE >> len(BLOCKS)) ** 2
    for name in DENSE:
        model.extend([filled(name, nn.Linear, width), nn.ReLU()])
        width = len(layers[name]["weights"])
    del model[-1]  # Logits may be negative.
    return model
