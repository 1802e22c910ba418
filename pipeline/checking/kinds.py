"""How each kind of extractor is checked, or why it is not."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from memefuse.features import EARLIER_NAMES, OCR_ENGINES
from memefuse.pipeline.checking import checkpoints
from memefuse.pipeline.checking.checkpoints import Settings
from memefuse.pipeline.checking.measures import Boxes, Measure, Steps

Save = Callable[[Path], Settings]


@dataclass(frozen=True)
class Kind:
    """How one extractor is checked: its checkpoint, comparison, settings and number of memes."""

    save: Save
    measure: Measure = field(default_factory=Measure)
    settings: Settings = field(default_factory=dict)
    memes: int = 2


ALL_BOXES = {"min_score": 0.0, "max_boxes": 100}

# Extractors that share a checkpoint must be adjacent. Faster R-CNN gets one meme, since it does not
# batch pictures, and takes seconds for each on a CPU.
KINDS = {
    "siglip-image": Kind(checkpoints.save_siglip),
    "siglip-text": Kind(checkpoints.save_siglip),
    "text-encoder": Kind(checkpoints.save_bert),
    "text-sentiment": Kind(checkpoints.save_bert),
    "visualbert": Kind(checkpoints.save_visualbert),
    "timm": Kind(checkpoints.save_resnet),
    "t4sa-vgg": Kind(checkpoints.save_vgg),
    "detr": Kind(checkpoints.save_detr, Boxes(share=1), ALL_BOXES),
    "torchvision": Kind(checkpoints.save_faster_rcnn, Boxes(share=0.1), ALL_BOXES, memes=1),
    "detectron2": Kind(checkpoints.save_detectron2, Boxes(share=0.1), ALL_BOXES, memes=1),
    **{
        decoder: Kind(partial(checkpoints.save_captioner, decoder), Steps(), {"max_words": 8})
        for decoder in ("show-attend-tell", "bottom-up-top-down")
    },
    "vlm": Kind(checkpoints.save_smolvlm, Steps(), {"max_tokens": 4, "prompt": "Describe it."}),
}


def not_run() -> dict[str, str]:
    """The reason why each skipped extractor is not checked."""
    return {
        **({} if find_spec("detectron2") else {"detectron2": "it is not installed"}),
        **dict.fromkeys(OCR_ENGINES, "OCR runs on the CPU, outside torch"),
        **dict.fromkeys(
            ("agreement", "sentiment-probe", "combined-sentiment"), "it is arithmetic in numpy"
        ),
        **{name: f"it is another name for {earlier}" for name, earlier in EARLIER_NAMES.items()},
        "sentence-encoder": "its kernels are those of text-encoder",
        "image-classifier": "its kernels are those of siglip-image and timm",
        **dict.fromkeys(("text-classifier", "hate-text"), "its kernels are text-sentiment's"),
        **dict.fromkeys(
            ["prompts", "zero-shot", "ranking"],
            "it is arithmetic in numpy, after the text stage's own model",
        ),
        "vlm-state": "its kernels are those of vlm",
        "imported": "its regions are computed elsewhere",
        "imported-vectors": "its vectors are computed elsewhere",
    }
