"""Faster R-CNN, through torchvision. A region's features are the box head's, at its final box."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from memefuse.features.base import Encoder
from memefuse.features.regions.base import FasterRcnn, Regions
from memefuse.features.weights import loading, read_checkpoint, require_all, unavailable

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from memefuse.features.device import Device
    from memefuse.features.pixels import Pixels

CLASSIFIER = "roi_heads.box_predictor.cls_score.bias"


class TorchvisionRcnn(FasterRcnn):
    """A Faster R-CNN from torchvision. It also has the settings of `Detector`.

    Attributes:
        model: The name of one of torchvision's Faster R-CNN architectures.
        weights: A state dict file to load in place of the released COCO weights.
    """

    remedy = (
        "Check its name and the connection to download.pytorch.org, or set the stage's `weights` "
        "in a recipe to a file of that network's state dict."
    )

    model: str = Field(default="fasterrcnn_resnet50_fpn_v2", min_length=1)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        import torch

        from memefuse.features.device import require_finite, watch_outputs

        with loading(self):
            model, class_names = self._load_model()
        model = device.place(model)
        heads = model.roi_heads
        heads.score_thresh, heads.detections_per_img = self.min_score, self.max_boxes
        watch_outputs(model.rpn.head, heads.box_predictor)

        def forward(pixels: "Tensor") -> "list[Tensor]":
            images, _ = model.transform([pixels.permute(2, 0, 1).contiguous() / 255])
            maps = {n: require_finite(x.float()) for n, x in model.backbone(images.tensors).items()}
            with device.precision(half=False):  # Or anchors and boxes would be off by pixels.
                proposals, _ = model.rpn(images, maps)
                [found], _ = heads(maps, proposals, images.image_sizes)
                pooled = heads.box_roi_pool(maps, [found["boxes"]], images.image_sizes)
                features = heads.box_head(pooled)
            [(height, width)] = images.image_sizes
            boxes = found["boxes"] / found["boxes"].new_tensor([width, height, width, height])
            return [features, boxes, found["labels"], found["scores"]]

        def detect(pixels: "Pixels") -> Regions:
            features, boxes, classes, scores = device.run(forward, pixels=torch.tensor(pixels))
            return Regions(features, boxes, classes, scores, size=(1, 1))

        prepare = partial(_reduce, 2 * model.transform.max_size)
        # One at a time: in a batch, padding would change the results.
        return self.encoder(prepare, partial(map, detect), class_names, batch_size=2)

    def _load_model(self) -> tuple[Any, Sequence[str] | None]:
        from torchvision.models import get_model, get_model_weights, list_models

        if self.model not in (networks := list_models(include="fasterrcnn_*")):
            raise unavailable(self, f"torchvision has {', '.join(networks)}")
        if self.weights is None:
            released = get_model_weights(self.model)["COCO_V1"]
            return get_model(self.model, weights=released), released.meta["categories"]
        state = read_checkpoint(Path(self.weights))
        state = state.get("model", state)  # Training scripts save the optimiser beside it.
        require_all(self, {CLASSIFIER} - state.keys())
        model = get_model(self.model, weights_backbone=None, num_classes=len(state[CLASSIFIER]))
        report = model.load_state_dict(state, strict=False)
        require_all(self, report.missing_keys)
        if report.unexpected_keys:
            raise unavailable(self, f"it has no place for the weights {report.unexpected_keys[0]}")
        return model, None


def _reduce(side: int, image: "Image") -> "Pixels":
    """Downscale a large picture first. The model resizes in floats, which would take gigabytes."""
    factor = max(image.size) // side
    return np.asarray(image.reduce(factor) if factor > 1 else image)
