"""Training a LoRA adapter and a head on a frozen text encoder."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from safetensors.torch import save
from torch import Tensor, nn

from memefuse.cache import digest_json, write_atomically, write_json
from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.neural.loop import Examples, Labelled, Loop, Schedule
from memefuse.features import Extractor
from memefuse.features.device import Device
from memefuse.features.fitted import WEIGHTS_FILE, read_checkpoint_json
from memefuse.features.sentiment.adapter import digest_layers, load_base
from memefuse.features.sentiment.checkpoint import DESCRIPTION_FILE, AdapterDescription
from memefuse.features.sentiment.language import count_languages, detect_language
from memefuse.features.sentiment.text import ANY_LANGUAGE
from memefuse.features.text_encoder import require_positions
from memefuse.features.tokenizer import Tokenizer
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.fitting.job import STATE_FILE
from memefuse.pipeline.fitting.sentiment.settings import AdapterSettings
from memefuse.pipeline.fitting.state import SAVE_SECONDS, TrainingState
from memefuse.pipeline.workers import show_batches

MAX_TOKENS = 128
SCALE = 2.0
WEIGHT_DECAY = 0.01
LANGUAGE_SAMPLE = 500


class Split(NamedTuple):
    texts: list[str]
    y: Integers


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, **tokens: Tensor) -> Any:
        return self.model(**tokens).logits


def train_adapter(
    base: Extractor,
    classes: tuple[str, ...],
    train: Split,
    dev: Split,
    training: dict[str, Any],
    folder: Path,
    device: Device,
) -> None:
    """Train the adapter and write it to `folder`, unless the same one is already there."""
    settings = AdapterSettings(**training["settings"])
    torch.manual_seed(settings.seed)
    model, new = load_base(base, len(classes))
    require_positions(model, base, MAX_TOKENS)
    layers = [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and f"{name}.weight" not in new
    ]
    description = AdapterDescription(
        classes=list(classes),
        training=training,
        base_model=base.model,
        base_revision=base.revision,
        base_digest=digest_layers(model, layers),
        scale=SCALE,
        lower_case=all(text == text.lower() for text in train.texts),
        language=_language(train.texts),
    )
    if not (folder / DESCRIPTION_FILE).exists():
        lora = LoraConfig(
            r=settings.rank, lora_alpha=int(SCALE * settings.rank), target_modules=layers
        )
        inject_adapter_in_model(lora, model)  # This freezes all the other weights.
        for name in new:
            model.get_parameter(name).requires_grad_()
        tokenizer = Tokenizer(base, MAX_TOKENS)
        splits = [_labelled(split, tokenizer, description.lower_case) for split in (train, dev)]
        _train(_Logits(model).to(device.name), splits, settings, description, folder)
    elif (
        read_checkpoint_json(folder / DESCRIPTION_FILE, AdapterDescription, "an adapter")
        != description
    ):
        raise InputError(
            f"{folder} holds an adapter from another corpus, another base or other settings. "
            "Remove it, or choose another --out."
        )
    (folder / STATE_FILE).unlink(missing_ok=True)


def _train(
    network: nn.Module,
    splits: list[Labelled],
    settings: AdapterSettings,
    description: AdapterDescription,
    folder: Path,
) -> None:
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(
        learning, settings.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
    )
    identity = digest_json(description.model_dump())
    state = TrainingState(folder / STATE_FILE, identity, network, optimiser)
    schedule = Schedule(settings.epochs, settings.texts_per_step, settings.seed, decays=True)
    keep = partial(state.save_every, SAVE_SECONDS)
    loop = Loop(network, optimiser, schedule, show_batches, keep, state.progress)
    best = loop.fit(*splits)
    state.save()
    # `model.` is the wrapper's name, and `.default` is peft's name for an only adapter.
    weights = {
        n.removeprefix("model.").replace(".default.", "."): t.half() for n, t in best.items()
    }
    with write_atomically(folder / WEIGHTS_FILE) as temporary:
        temporary.write_bytes(save(weights))
    write_json(folder / DESCRIPTION_FILE, description.model_dump())


def _labelled(split: Split, tokenizer: Tokenizer, lower_case: bool) -> Labelled:
    texts = [text.lower() for text in split.texts] if lower_case else split.texts
    examples = Examples(
        batch=lambda rows: tokenizer([texts[row] for row in rows], padding="longest"),
        lengths=np.array([tokenizer.length(text) for text in texts]),
    )
    return Labelled(examples, split.y, np.ones(len(texts)))


def _language(texts: list[str]) -> str:
    """The language of most of the texts. If none has a majority, the corpus is multilingual."""
    found = count_languages(map(detect_language, texts[:: max(1, len(texts) // LANGUAGE_SAMPLE)]))
    return next((code for code, count in found.items() if 2 * count > found.total()), ANY_LANGUAGE)
