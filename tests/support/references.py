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
def pooled_pictures(model, memes):
    from transformers import AutoImageProcessor, AutoModel

    encoder, process = AutoModel.from_pretrained(model), AutoImageProcessor.from_pretrained(model)
    outputs = (encoder(**process(meme["image"], return_tensors="pt")) for meme in memes)
    return np.array([output.pooler_output[0] for output in outputs])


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


@torch.no_grad()
def t4sa(network, memes):
    """torchvision's VGG, on pictures prepared by torchvision's transforms."""
    from torchvision.transforms import functional

    logits = []
    for meme in memes:
        pixels = functional.to_tensor(functional.resize(meme["image"], [224, 224])).flip(0) * 255
        pixels = functional.normalize(pixels, [116.8007, 121.2751, 130.4602], [1, 1, 1])
        logits.append(network(pixels[None])[0])
    return np.array(logits)


@torch.no_grad()
def text_logits(model, texts, revision=None):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    classifier = AutoModelForSequenceClassification.from_pretrained(model, revision=revision)
    tokenizer = AutoTokenizer.from_pretrained(model, revision=revision)
    options = {"truncation": True, "max_length": 128, "return_tensors": "pt"}
    return np.array([classifier(**tokenizer(text, **options)).logits[0] for text in texts])


@torch.no_grad()
def visualbert_states(model, memes, tokenizer=None):
    """The last layer's states: the text's, then the regions'."""
    from transformers import AutoTokenizer, VisualBertForPreTraining

    network = VisualBertForPreTraining.from_pretrained(model)
    tokenizer, states = AutoTokenizer.from_pretrained(tokenizer or model), []
    for meme in memes:
        regions = torch.tensor(meme["regions"]).float()[None]
        ones = torch.ones(regions.shape[:2], dtype=torch.long)
        output = network(
            **tokenizer(meme["text"], truncation=True, max_length=128, return_tensors="pt"),
            visual_embeds=regions,
            visual_token_type_ids=ones,
            visual_attention_mask=ones,
            output_hidden_states=True,
        )
        states.append(output.hidden_states[-1][0].numpy())
    return states
