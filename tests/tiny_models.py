"""Seeded checkpoints of a few kilobytes, saved in their libraries' real formats."""

import string

import torch

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES["num_attention_heads"] = 2
SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
BENGALI = [chr(code) for code in range(0x980, 0xA00)]
VOCABULARY = [*SPECIAL, *string.ascii_letters, *string.digits, *string.punctuation, *BENGALI]
IDS = {"vocab_size": len(VOCABULARY), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}


def save_tokenizer(folder):
    """A token per character."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    names = dict(zip(["cls_token", "pad_token", "sep_token", "unk_token"], SPECIAL, strict=True))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names).save_pretrained(folder)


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
