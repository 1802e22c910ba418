"""Seeded vision-language models of three families, saved in transformers' real format."""

import torch
import transformers as tf

from memefuse.pipeline.checking.checkpoints import IDS, save_tokenizer

from tiny_models import SIZES

CHAT = "User: %s{{ messages[0].content[1].text }} Assistant:"
SPREAD = {"initializer_range": 0.3}
VISION = {**SIZES, **SPREAD, "image_size": 32, "patch_size": 8}


def _tokenizer(folder, **marks):
    save_tokenizer(folder)
    return tf.AutoTokenizer.from_pretrained(folder, extra_special_tokens=marks)


def _text(tokenizer, **more):
    return {**SIZES, **IDS, **SPREAD, "vocab_size": len(tokenizer), **more}


def _save(folder, processor, config):
    torch.manual_seed(0)
    processor.save_pretrained(folder)
    tf.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder


def save_smolvlm(folder):
    """Its processor would cut a picture into tiles."""
    pictures = tf.Idefics3ImageProcessor(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    processor = tf.Idefics3Processor(pictures, _tokenizer(folder), 4, CHAT % "<image>")
    config = tf.Idefics3Config(
        vision_config=VISION,
        text_config=_text(processor.tokenizer, model_type="llama"),
        image_token_id=processor.image_token_id,
        pad_token_id=IDS["pad_token_id"],
    )
    return _save(folder, processor, config)


def save_llava(folder):
    """With no chat template."""
    tokenizer = _tokenizer(folder, image_token="<image>")
    pictures = tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    processor = tf.LlavaProcessor(pictures, tokenizer, 8, "default", num_additional_image_tokens=1)
    config = tf.LlavaConfig(
        vision_config={**VISION, "model_type": "clip_vision_model"},
        text_config=_text(tokenizer, model_type="llama"),
        image_token_id=tokenizer.image_token_id,
    )
    return _save(folder, processor, config)


def save_qwen(folder):
    """Its positions have three axes, and a picture's size decides its number of tokens."""
    marks = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    tokenizer = _tokenizer(folder, **marks, vision_start_token="<|vision_start|>")
    pictures = tf.Qwen2VLImageProcessor(min_pixels=28 * 28, max_pixels=84 * 84)
    chat = CHAT % "<|vision_start|><|image_pad|>"
    processor = tf.Qwen2VLProcessor(
        pictures, tokenizer, tf.Qwen2VLVideoProcessor(), chat_template=chat
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    config = tf.Qwen2VLConfig(
        vision_config={**SPREAD, "depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
        text_config=_text(tokenizer, num_key_value_heads=2, rope_parameters=rope),
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
        vision_start_token_id=tokenizer.vision_start_token_id,
    )
    return _save(folder, processor, config)
