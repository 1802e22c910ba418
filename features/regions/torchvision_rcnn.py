"""Faster R-CNN, through torchvision. A region's features are the box head's, at its final box."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from memefuse.features.regions.base import Detect, FasterRcnn, Regions
from memefuse.features.weights import loading, read_checkpoint, require_all, unavailable

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from memefuse.features.device import Device

CLASSIFIER = "roi_heads.box_predictor.cls_score.bias"


class TorchvisionRcnn(FasterRcnn):
    remedy = (
        "Check its name and the connection to download.pytorch.org, or set the stage's `weights` "
        "in a recipe to a file of that network's state dict."
    )

    model: str = Field(default="fasterrcnn_resnet50_fpn_v2", min_length=1)

    def load_detector(self, device: "Device") -> Detect:
        from torchvision.transforms.functional import pil_to_tensor

        with loading(self):
            model, class_names = self._load_model()
        model = device.place(model)
        model.roi_heads.score_thresh = self.min_score
        model.roi_heads.detections_per_img = self.max_boxes

        def prepare(image: "Image") -> Any:
            # The model scales pictures as floats, which would take gigabytes for a large one.
            factor = max(image.size) // (2 * model.transform.max_size)
            return pil_to_tensor(image.reduce(factor) if factor > 1 else image)

        def forward(pixels: "Tensor") -> "list[Tensor]":
            images, _ = model.transform([pixels / 255])
            maps, heads = model.backbone(images.tensors), model.roi_heads
            proposals, _ = model.rpn(images, maps)
            [found], _ = heads(maps, proposals, images.image_sizes)
            features = heads.box_head(
                heads.box_roi_pool(maps, [found["boxes"]], images.image_sizes)
            )
            [(height, width)] = images.image_sizes
            boxes = found["boxes"].float()
            boxes = boxes / boxes.new_tensor([width, height, width, height])
            return [features, boxes, found["labels"], found["scores"]]

        def detect(pixels: "Tensor") -> Regions:
            features, boxes, classes, scores = device.run(forward, pixels=pixels)
            return Regions(features, boxes, classes, scores, size=(1, 1))

        # One at a time: in a batch, padding would change the results.
        return Detect(prepare, lambda batch: [detect(pixels) for pixels in batch], class_names)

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
