"""What each model's own library gives, one meme at a time, with none of memefuse's code."""

import numpy as np
import torch


@torch.no_grad()
def siglip(model, memes, revision=None):
    """The image embeddings and the text embeddings."""
    from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

    both, processor, tokenizer = (
        kind.from_pretrained(model, revision=revision)
        for kind in (AutoModel, AutoImageProcessor, AutoTokenizer)
    )
    length = both.config.text_config.max_position_embeddings
    images, texts = [], []
    for meme in memes:
        tokens = tokenizer(
            meme["text"].lower(),
            padding="max_length",
            max_length=length,
            truncation=True,
            return_tensors="pt",
        )
        output = both(tokens.input_ids, **processor(images=meme["image"], return_tensors="pt"))
        images.append(output.image_embeds[0])
        texts.append(output.text_embeds[0])
    return np.array(images), np.array(texts)


@torch.no_grad()
def token_states(model, memes, revision=None):
    from transformers import AutoModel, AutoTokenizer

    encoder = AutoModel.from_pretrained(model, revision=revision)
    tokenizer = AutoTokenizer.from_pretrained(model, revision=revision)
    options = {"truncation": True, "max_length": 128, "return_tensors": "pt"}
    return [encoder(**tokenizer(meme["text"], **options))[0][0].numpy() for meme in memes]


@torch.no_grad()
def timm_features(source, memes):
    import timm

    model = timm.create_model(source, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return np.array([model(transform(meme["image"])[None])[0] for meme in memes])


@torch.no_grad()
def detr(model, image, size, most, min_score=0.0, revision=None):
    """The best detections, each with its query's last state."""
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    sides = {"shortest_edge": size, "longest_edge": size * 1333 // 800}
    processor = AutoImageProcessor.from_pretrained(model, revision=revision, size=sides)
    detector = AutoModelForObjectDetection.from_pretrained(model, revision=revision)
    output = detector(**processor(images=image, return_tensors="pt"))
    [found] = processor.post_process_object_detection(output, -1, [image.size[::-1]])
    best = found["scores"].argsort(descending=True)[:most]
    best = best[found["scores"][best] > min_score]
    return {
        "features": output.last_hidden_state[0, best].numpy(),
        "boxes": found["boxes"][best].numpy().clip(0, image.size * 2),
        "classes": found["labels"][best].numpy(),
        "scores": found["scores"][best].numpy(),
    }


@torch.no_grad()
def caption(model, image, prompt):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(model)
    inputs = processor(images=image, text=prompt, return_tensors="pt")
    [tokens] = AutoModelForImageTextToText.from_pretrained(model).generate(
        **inputs, max_new_tokens=40
    )
    return processor.decode(tokens, skip_special_tokens=True)
