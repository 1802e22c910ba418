"""Seeded checkpoints of a few kilobytes, saved in their libraries' real formats."""

import string

import torch

from memefuse.pipeline.checking.checkpoints import IDS, save_tokenizer

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES["num_attention_heads"] = 2
FASTER_RCNN = "fasterrcnn_mobilenet_v3_large_320_fpn"


def save_siglip(folder, seed=0):
    from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel

    torch.manual_seed(seed)
    config = SiglipConfig(
        text_config={**SIZES, **IDS, "max_position_embeddings": 32},
        vision_config={**SIZES, "image_size": 32, "patch_size": 8},
    )
    SiglipModel(config).save_pretrained(folder)
    SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def save_dual_encoder(folder, kind="clip", seed=0):
    import transformers

    torch.manual_seed(seed)
    text, vision = {**SIZES, **IDS, "max_position_embeddings": 32}, {**SIZES, "patch_size": 8}
    if kind == "siglip2":
        processor = transformers.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)
        settings = {"text_config": text, "vision_config": vision | {"num_patches": 16}}
    else:
        processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
        text |= {"initializer_range": 0.3}
        vision |= {"image_size": 32}
        settings = {"text_config": text, "vision_config": vision, "projection_dim": 24}
    config = transformers.AutoConfig.for_model(kind, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    save_tokenizer(folder)
    # As SigLIP 2's released tokenizer says. Its class would pad on the left.
    transformers.AutoTokenizer.from_pretrained(folder, padding_side="right").save_pretrained(folder)
    return folder


def save_image_model(folder, kind="vit", head="AutoModelForImageClassification", seed=0):
    import transformers

    torch.manual_seed(seed)
    settings = {**SIZES, "image_size": 32, "patch_size": 8}
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    if kind.startswith("dinov2"):
        processor = transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32)
    elif kind in ("resnet", "convnext"):
        settings = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32})
    elif kind == "swin":
        settings = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2]}
        settings["window_size"] = 2
    names = {"id2label": dict(enumerate(["cat", "dog", "owl"])), "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(kind, **settings, **names)
    network = getattr(transformers, head)
    getattr(network, "from_config", network)(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_sentence_encoder(folder, pooling="cls", include_prompt=True, seed=0, **settings):
    """As LaBSE is built: pooling, a projection, and unit length."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    base = save_classifier(folder.with_name(f"{folder.name}-base"), seed=seed)
    parts = [
        modules.Transformer(str(base), max_seq_length=40),
        modules.Pooling(32, pooling, include_prompt),
        modules.Dense(32, 24),
        modules.Normalize(),
    ]
    model = SentenceTransformer(modules=parts, device="cpu", **settings)
    model.save(str(folder), create_model_card=False)
    return folder


def save_text_encoder(folder, kind="bert", seed=0):
    """With a masked-word head and no pooler, as such models are released."""
    from transformers import AutoConfig, AutoModelForMaskedLM

    torch.manual_seed(seed)
    config = AutoConfig.for_model(kind, **SIZES, **IDS, max_position_embeddings=130)
    AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def save_timm(folder, architecture="test_resnet", seed=0):
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(seed)
    save_for_hf(timm.create_model(architecture), str(folder), safe_serialization=True)
    return folder


def save_detr(folder, seed=0):
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    torch.manual_seed(seed)
    backbone = ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    config = DetrConfig(
        backbone_config=backbone, d_model=16, num_queries=12, num_labels=3, init_std=0.4, **sizes
    )
    model = DetrForObjectDetection(config)
    for buffer in model.buffers():  # Batch norms that do something, so that folding them counts.
        buffer.uniform_(0.5, 1.5)
    model.save_pretrained(folder)
    DetrImageProcessor().save_pretrained(folder)
    return folder


def save_faster_rcnn(path, classes=4, seed=0):
    """torchvision's smallest Faster R-CNN, which is 75 MB all the same."""
    from torchvision.models import get_model

    torch.manual_seed(seed)
    model = get_model(FASTER_RCNN, weights_backbone=None, num_classes=classes)
    # Without the statistics of pictures like the tests', the signal dies or runs away.
    blocks = torch.nn.functional.interpolate(torch.rand(8, 3, 3, 4) * 3 - 2, (160, 160))
    torch.optim.swa_utils.update_bn([blocks], model.backbone)
    for name, variance in model.named_buffers():
        if name.endswith("running_var"):
            variance.mul_(1.5).add_(1e-3)
    torch.save(model.state_dict(), path)
    return path


def save_captioner(folder, decoder, trained_on, width=32, seed=0):
    from safetensors.torch import save_file

    from memefuse.features.captions.checkpoint import Description, Design
    from memefuse.features.captions.decoders import DECODERS

    torch.manual_seed(seed)
    design = Design(decoder=decoder, summary_width=width, part_width=width, width=16, hidden=16)
    words = [*string.ascii_lowercase, "আকাশ"]
    weights = DECODERS[decoder](design, len(words) + 3).state_dict()
    folder.mkdir()
    # Large weights but for the words', so that a caption depends on the picture.
    weights = {
        name: w * 6 if name.split(".")[-1][:6] == "weight" else w for name, w in weights.items()
    }
    weights["words"] = torch.nn.functional.normalize(weights["words"]) / 8
    save_file(weights, folder / "model.safetensors")
    description = Description(design=design, trained_on=trained_on, training={}, words=words)
    (folder / "captioner.json").write_text(description.model_dump_json())
    return folder


def save_blip(folder, seed=0):
    from transformers import (
        AutoTokenizer,
        BlipConfig,
        BlipForConditionalGeneration,
        BlipImageProcessor,
        BlipProcessor,
    )

    torch.manual_seed(seed)
    spread = {"initializer_range": 0.5}
    config = BlipConfig(
        text_config={**SIZES, **IDS, **spread, "sep_token_id": 2},
        vision_config={**SIZES, **spread, "image_size": 32, "patch_size": 8},
        **spread,
    )
    BlipForConditionalGeneration(config).save_pretrained(folder)
    save_tokenizer(folder)
    pictures = BlipImageProcessor(size={"height": 32, "width": 32})
    BlipProcessor(pictures, AutoTokenizer.from_pretrained(folder)).save_pretrained(folder)
    return folder


def save_classifier(folder, labels=("NEGATIVE", "POSITIVE"), seed=0):
    from transformers import RobertaConfig, RobertaForSequenceClassification

    torch.manual_seed(seed)
    names = {"id2label": dict(enumerate(labels)), "initializer_range": 0.3}
    config = RobertaConfig(**SIZES, **IDS, **names, max_position_embeddings=130)
    RobertaForSequenceClassification(config).save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def save_probe(folder, trained_on, width=32, seed=0):
    from safetensors.torch import save_file

    from memefuse.features.sentiment import ProbeDescription

    torch.manual_seed(seed)
    folder.mkdir()
    save_file(torch.nn.Linear(width, 3).state_dict(), folder / "model.safetensors")
    classes = ["negative", "neutral", "positive"]
    description = ProbeDescription(classes=classes, trained_on=trained_on, training={})
    (folder / "sentiment.json").write_text(description.model_dump_json())
    return folder


def save_t4sa(path, full_size=False, seed=0):
    """torchvision's VGG-19, narrow unless `full_size`, saved as T4SA's was. Returns the network."""
    import numpy as np
    from torchvision.models import vgg

    torch.manual_seed(seed)
    if full_size:
        model = vgg.vgg19(num_classes=3, init_weights=False)
    else:
        with torch.device("meta"):
            model = vgg.VGG(torch.nn.Identity(), init_weights=False)
        model.features = vgg.make_layers([n if n == "M" else n // 16 for n in vgg.cfgs["E"]])
        for index, shape in {0: (32 * 49, 24), 3: (24, 24), 6: (24, 3)}.items():
            model.classifier[index] = torch.nn.Linear(*shape)
    blocks = enumerate((2, 2, 4, 4, 4), 1)
    names = [f"conv{block}_{n + 1}" for block, depth in blocks for n in range(depth)]
    layers = [module for module in model.modules() if hasattr(module, "weight")]
    arrays = {}
    for name, layer in zip([*names, "fc6_1", "fc7_1", "fc8-retrain_1"], layers, strict=True):
        torch.nn.init.kaiming_uniform_(layer.weight)  # Else the picture fades out on the way.
        arrays[name] = {"weights": layer.weight.data.numpy(), "bias": layer.bias.data.numpy()}
    with path.open("wb") as file:
        np.save(file, arrays)
    return model.eval()


def save_visualbert(folder, region_width=16, seed=0, **config):
    """With its pretraining heads, as the released ones are."""
    from transformers import VisualBertConfig, VisualBertForPreTraining

    torch.manual_seed(seed)
    config = {
        **SIZES,
        **IDS,
        "initializer_range": 0.2,
        "visual_embedding_dim": region_width,
    } | config
    VisualBertForPreTraining(VisualBertConfig(**config)).save_pretrained(folder)
    save_tokenizer(folder)
    return folder
