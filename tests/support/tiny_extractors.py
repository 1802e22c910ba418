"""Each kind of extractor, on its tiny checkpoint."""

import pytest

from memefuse.features import EXTRACTORS, OCR_ENGINES
from memefuse.features.device import Device

import tiny_models
import tiny_vlms

FOLDERS = {
    "siglip-image": "siglip",
    "siglip-text": "siglip",
    "image-encoder": "clip",
    "text-tower": "clip",
    "image-classifier": "vit",
    "text-encoder": "bert",
    "text-classifier": "sst",
    "timm": "resnet",
    "detr": "detr",
    "show-attend-tell": "sat",
    "bottom-up-top-down": "butd",
    "vlm": "blip",
    "text-sentiment": "sst",
    "sentiment-probe": "probe",
    "visualbert": "visualbert",
}
# detectron2 keeps the contract in its own environment's tests, as OCR does in its own on pictures
# of words. Imports are never computed.
ELSEWHERE = {"detectron2", "imported", "imported-vectors", "eraser", *OCR_ENGINES}
every_extractor = pytest.mark.parametrize("kind", sorted({*EXTRACTORS} - ELSEWHERE))


def tiny(kind, models):
    if kind == "sentence-encoder" and not (models / "sentences").exists():
        pytest.importorskip("sentence_transformers")  # A GPU host may do without it.
        tiny_models.save_sentence_encoder(models / "sentences")
    if kind == "vlm-state" and not (models / "smolvlm").exists():
        tiny_vlms.save_smolvlm(models / "smolvlm")
    prompts = {"sentences": ["a cat", "a dog"]}
    settings = {
        "prompts": prompts,
        "zero-shot": prompts | {"against": ["rain"]},
        "ranking": prompts | {"against": ["rain"], "hate": "hate-text", "allowed": ["sun"]},
        "vlm-state": {"model": str(models / "smolvlm")},
        "torchvision": {"model": tiny_models.FASTER_RCNN, "weights": str(models / "rcnn.pth")},
        "sentence-encoder": {"model": str(models / "sentences")},
        "hate-text": {"model": str(models / "hate"), "languages": ["any"]},
        "bengali-hate": {"model": "bengali-ngrams"},
        "agreement": {"between": ["image", "text"]},
        "combined-sentiment": {"text": "a", "image": "b"},
        "t4sa-vgg": {"model": str(models / "t4sa.pth")},
        "detr": {"model": str(models / "detr"), "size": 64},
    }
    extractor = EXTRACTORS[kind](**settings.get(kind) or {"model": str(models / FOLDERS[kind])})
    return extractor.with_sources({"text": EXTRACTORS["text-tower"](model=str(models / "siglip"))})


def load(kind, folder, **settings):
    extractor = EXTRACTORS[kind](model=str(folder), **settings)
    return extractor.load(Device("cpu"), extractor.sequences)
