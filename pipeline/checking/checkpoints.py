"""Checkpoints with seeded random weights, in the sizes and formats of the released models.

Each function writes one to a folder, and returns the settings with which an extractor loads it.
"""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from memefuse.features.captions.checkpoint import DESCRIPTION_FILE, Description, Design, Vocabulary
from memefuse.features.captions.decoders import DECODERS
from memefuse.features.fitted import WEIGHTS_FILE
from memefuse.features.regions import Detectron2, TorchvisionRcnn
from memefuse.features.sentiment import THREE_CLASSES, t4sa
from memefuse.pipeline.checking.memes import GRID_WIDTH, REGION_WIDTH
from memefuse.pipeline.checking.seeded import IDS, VOCABULARY, Weights, save_tokenizer, seeded_state

Settings = dict[str, Any]

# BERT, VisualBERT, both of SigLIP's towers and SmolVLM's vision tower have this size.
BASE: Settings = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
}
SMOL_LM: Settings = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
# Without these gains, random layers swamp the word embeddings, and all texts embed alike.
BERT_GAINS = {"word_embeddings": 4.0, "attention": 1.0, "output": 0.3}
VLM_SIDE = 512
RESNET = "resnet50"
DETR: Settings = {"d_model": 256, "encoder_layers": 6, "decoder_layers": 6}
FASTER_RCNN = TorchvisionRcnn().model
# Boxes stay near their anchors. Else they shrink to slivers, whose features any shift changes.
RCNN_GAINS = {"bbox_pred": 0.05, "anchor_deltas": 0.05, "box_head": 2**0.5}
VGG_WIDTHS = (64, 128, 256, 512, 512, 4096)  # Of its five blocks, and of its dense layers.
CAPTION_WORDS = 2500
# A bias on one word's logit. An untrained captioner then picks that word on any device, whatever
# the rounding, so that its decoding steps can be compared.
DECISIVE = 100.0
CHAT_TEMPLATE = "User: <image>{{ messages[0].content[1].text }} Assistant:"


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers warns about its own default configs whenever it saves one."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


@_quietly()
def save_siglip(folder: Path) -> Settings:
    from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel

    SiglipImageProcessor(resample=2).save_pretrained(folder)  # Bilinear, as SigLIP 2's is.
    save_tokenizer(folder)
    return _save_model(
        folder, SiglipModel, SiglipConfig(text_config=BASE | IDS, vision_config=BASE)
    )


def save_bert(folder: Path) -> Settings:
    """With a sentiment head, which the text encoder leaves out."""
    from transformers import BertConfig, BertForSequenceClassification

    save_tokenizer(folder)
    config = BertConfig.from_dict({**BASE, **IDS, "id2label": dict(enumerate(THREE_CLASSES))})
    return _save_model(folder, BertForSequenceClassification, config, **BERT_GAINS)


def save_visualbert(folder: Path) -> Settings:
    from transformers import VisualBertConfig, VisualBertModel

    save_tokenizer(folder)
    config = VisualBertConfig.from_dict({**BASE, **IDS, "visual_embedding_dim": REGION_WIDTH})
    return _save_model(folder, VisualBertModel, config, **BERT_GAINS)


def save_resnet(folder: Path) -> Settings:
    from timm.models import create_model

    with torch.device("meta"):
        model = create_model(RESNET)
    save_file(seeded_state(model), folder / WEIGHTS_FILE)
    config = {"architecture": RESNET, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return {"model": str(folder)}


def save_detr(folder: Path) -> Settings:
    from transformers import (
        DetrConfig,
        DetrForObjectDetection,
        DetrImageProcessor,
        TimmBackboneConfig,
    )

    DetrImageProcessor().save_pretrained(folder)
    # Given only its name, transformers would look the backbone up on the hub.
    backbone = TimmBackboneConfig.from_dict({"backbone": RESNET, "out_indices": [1, 2, 3, 4]})
    config = DetrConfig.from_dict({"backbone_config": backbone, "num_labels": 91, **DETR})
    return _save_model(folder, DetrForObjectDetection, config, query_position=16, bbox=2)


def save_faster_rcnn(folder: Path) -> Settings:
    from torchvision.models import get_model

    with torch.device("meta"):
        model = get_model(FASTER_RCNN, weights_backbone=None)
    save_file(seeded_state(model, **RCNN_GAINS), folder / WEIGHTS_FILE)
    return {"model": FASTER_RCNN, "weights": str(folder / WEIGHTS_FILE)}


def save_detectron2(folder: Path) -> Settings:
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    from detectron2.model_zoo import get_config
    from detectron2.modeling import build_model

    config = get_config(Detectron2().model)
    config.MODEL.DEVICE = "cpu"
    # Its stem reads pixels of up to 255.
    save_file(seeded_state(build_model(config), **RCNN_GAINS, stem=0.02), folder / WEIGHTS_FILE)
    return {"weights": str(folder / WEIGHTS_FILE)}


def save_captioner(decoder: str, folder: Path) -> Settings:
    widths = {"summary_width": GRID_WIDTH, "part_width": GRID_WIDTH, "width": 256, "hidden": 384}
    design = Design(decoder=decoder, **widths)
    words = [f"word{number}" for number in range(CAPTION_WORDS)]
    with torch.device("meta"):
        model = DECODERS[decoder](design, len(Vocabulary(words)))
    state = seeded_state(model, score=10)
    state["word_bias"][-1] = DECISIVE
    save_file(state, folder / WEIGHTS_FILE)
    description = Description(design=design, trained_on={}, training={}, words=words)
    (folder / DESCRIPTION_FILE).write_text(description.model_dump_json())
    return {"model": str(folder)}


@_quietly()
def save_smolvlm(folder: Path) -> Settings:
    from transformers import (
        AutoTokenizer,
        GenerationConfig,
        Idefics3Config,
        Idefics3ForConditionalGeneration,
        Idefics3ImageProcessor,
        Idefics3Processor,
    )

    save_tokenizer(folder)
    side, tokenizer = {"longest_edge": VLM_SIDE}, AutoTokenizer.from_pretrained(folder)
    pictures = Idefics3ImageProcessor(size=side, max_image_size=side)
    # A token stands for 4 by 4 patches of 16 pixels.
    processor = Idefics3Processor(pictures, tokenizer, (VLM_SIDE // 64) ** 2, CHAT_TEMPLATE)
    processor.save_pretrained(folder)
    bias: Any = [[[VOCABULARY.index("a")], DECISIVE]]
    GenerationConfig(sequence_bias=bias, pad_token_id=IDS["pad_token_id"]).save_pretrained(folder)
    config = Idefics3Config(
        vision_config=BASE | {"image_size": VLM_SIDE, "patch_size": 16},
        text_config=SMOL_LM | IDS | {"model_type": "llama", "vocab_size": len(tokenizer)},
        scale_factor=4,
        image_token_id=processor.image_token_id,
    )
    config.pad_token_id = IDS["pad_token_id"]
    return _save_model(folder, Idefics3ForConditionalGeneration, config)


def save_vgg(folder: Path) -> Settings:
    *widths, dense = VGG_WIDTHS
    shapes: dict[str, tuple[int, ...]] = {}
    inputs = 3
    for block, width in zip(t4sa.BLOCKS, widths, strict=True):
        for name in block:
            shapes[name], inputs = (width, inputs, 3, 3), width
    inputs *= (t4sa.SIDE >> len(widths)) ** 2
    for name, width in zip(t4sa.DENSE, (dense, dense, len(THREE_CLASSES)), strict=True):
        shapes[name], inputs = (width, inputs), width
    weights = Weights()
    layers: Any = {
        name: {"weights": weights.layer(shape, 2**0.5), "bias": weights.normal(shape[:1], 0.01)}
        for name, shape in shapes.items()
    }
    np.save(folder / "vgg.npy", layers)
    return {"model": str(folder / "vgg.npy")}


def _save_model(folder: Path, kind: Any, config: Any, **gains: float) -> Settings:
    with torch.device("meta"):
        model = kind(config)
    save_file(seeded_state(model, **gains), folder / WEIGHTS_FILE, {"format": "pt"})
    config.save_pretrained(folder)
    return {"model": str(folder)}
