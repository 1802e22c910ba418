"""DETR, through transformers. A region's features are its query's last decoder state."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from pydantic import Field

from memefuse.features.base import ModelError
from memefuse.features.regions.base import Detect, Detector, Regions
from memefuse.features.weights import from_pretrained, load_model

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from memefuse.features.device import Device

LONGEST_TO_SHORTEST = 1333 / 800  # As in DETR's training.


class Detr(Detector):
    model: str = Field(default="facebook/detr-resnet-50", min_length=1)
    # The shorter side. DETR's own 800 finds smaller objects, in six times the pixels.
    size: int = Field(default=320, ge=64, le=2048)

    def load_detector(self, device: "Device") -> Detect:
        import torch
        from transformers import AutoConfig, AutoImageProcessor, DetrForObjectDetection
        from transformers.image_transforms import center_to_corners_format

        if (model_type := from_pretrained(AutoConfig, self).model_type) != "detr":
            raise ModelError(f"{self.model} is a {model_type} model, and not DETR.")
        model = device.place(_streamline(load_model(DetrForObjectDetection, self)))
        size = {"shortest_edge": self.size, "longest_edge": int(self.size * LONGEST_TO_SHORTEST)}
        processor = from_pretrained(AutoImageProcessor, self, size=size)

        def prepare(image: "Image") -> Any:
            return processor(images=image, return_tensors="pt").pixel_values

        def forward(pixels: "Tensor") -> "list[Tensor]":
            output = model(pixel_values=pixels.contiguous(memory_format=torch.channels_last))
            # The last class is "no object".
            scores, classes = output.logits.float().softmax(-1)[..., :-1].max(-1)
            boxes: Any = center_to_corners_format(output.pred_boxes.float())
            return [output.last_hidden_state, boxes, classes, scores]

        def run(batch: Sequence["Tensor"]) -> list[Regions]:
            # Padding would leak in through the convolutions, so only equal shapes go together.
            shapes = defaultdict(list)
            for row, pixels in enumerate(batch):
                shapes[pixels.shape].append(row)
            found = {}
            for rows in shapes.values():
                outputs = device.run(forward, pixels=torch.cat([batch[row] for row in rows]))
                for row, features, boxes, classes, scores in zip(rows, *outputs, strict=True):
                    found[row] = Regions(features, boxes, classes, scores, size=(1, 1))
            return [found[row] for row in range(len(batch))]

        names = model.config.id2label
        return Detect(prepare, run, [names[index] for index in sorted(names)])


def _streamline(model: Any) -> Any:
    """Fold each frozen batch norm into its convolution, which spares most of the memory traffic."""
    import torch
    from torch.nn.utils.fusion import fuse_conv_bn_weights
    from transformers.models.detr.modeling_detr import DetrFrozenBatchNorm2d

    for parent in list(model.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, DetrFrozenBatchNorm2d):
                statistics = (norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias)
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
                setattr(parent, name, torch.nn.Identity())
    return model.to(memory_format=torch.channels_last)
