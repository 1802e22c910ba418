"""Training a LoRA adapter and a head on a frozen text encoder."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.helpers import disable_input_dtype_casting
from safetensors.torch import load_file, save
from torch import Tensor, nn

from memefuse.cache import digest_json, write_atomically, write_json
from memefuse.classifiers.neural.loop import Examples, Labelled, Loop, Schedule, has_bfloat16
from memefuse.features import Extractor
from memefuse.features.device import Device
from memefuse.features.fitted import WEIGHTS_FILE, AdapterDescription, read_checkpoint_json
from memefuse.features.language import main_language
from memefuse.features.lora import digest_layers, load_base
from memefuse.features.text_encoder import require_positions
from memefuse.features.tokenizer import Tokenizer
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.fitting.job import STATE_FILE
from memefuse.pipeline.fitting.settings import AdapterSettings
from memefuse.pipeline.fitting.state import SAVE_SECONDS, TrainingState
from memefuse.pipeline.fitting.texts import Split
from memefuse.pipeline.workers import show_batches

MAX_TOKENS = 128
SCALE = 2.0
WEIGHT_DECAY = 0.01


class _Logits(nn.Module):
    """A classifier's logits. It computes in bfloat16 where that is native."""

    def __init__(self, model: Any, device: Device) -> None:
        super().__init__()
        self.model = model.to(device.name)
        self._is_half = has_bfloat16(device.name)
        if device.name == "cpu":  # The fused kernel's backward pass is slow on short texts.
            model.set_attn_implementation("eager")
        for layer in model.modules() if self._is_half else ():
            if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
                layer.bfloat16()  # Or autocast would convert it at every step.

    def forward(self, **tokens: Tensor) -> Any:
        with (
            torch.autocast(self.model.device.type, torch.bfloat16, self._is_half),
            disable_input_dtype_casting(self.model),
        ):
            return self.model(**tokens).logits.float()


def train_adapter(
    base: Extractor,
    classes: tuple[str, ...],
    train: Split,
    dev: Split,
    settings: AdapterSettings,
    training: dict[str, Any],
    description_file: Path,
    device: Device,
    start: Path | None = None,
) -> None:
    """Train the adapter and write it beside its description, unless the same one is there.

    `start` is the folder of an adapter to go on from. Its classes are the first of these.
    """
    folder = description_file.parent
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
        language=main_language(train.texts),
    )
    if not description_file.exists():
        lora = LoraConfig(
            r=settings.rank, lora_alpha=int(SCALE * settings.rank), target_modules=layers
        )
        inject_adapter_in_model(lora, model)  # This freezes all the other weights.
        for name in new:
            model.get_parameter(name).requires_grad_()
        if start:
            _copy_weights(load_file(start / WEIGHTS_FILE), model)
        tokenizer = Tokenizer(base, MAX_TOKENS)
        splits = [_labelled(split, tokenizer, description.lower_case) for split in (train, dev)]
        _train(_Logits(model, device), splits, settings, description, folder)
        write_json(description_file, description.model_dump())
    elif read_checkpoint_json(description_file, AdapterDescription, "an adapter") != description:
        raise InputError(
            f"{folder} holds an adapter from another corpus, another base or other settings. "
            "Remove it, or choose another --out."
        )
    (folder / STATE_FILE).unlink(missing_ok=True)


def _copy_weights(saved: dict[str, Tensor], model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            values = saved[_as_saved(name)]
            parameter.data[: len(values)] = values


def _as_saved(name: str) -> str:
    return name.replace(".default.", ".")  # peft's name for an only adapter.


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
    weights = {_as_saved(n.removeprefix("model.")): t.half() for n, t in best.items()}
    with write_atomically(folder / WEIGHTS_FILE) as temporary:
        temporary.write_bytes(save(weights))


def _labelled(split: Split, tokenizer: Tokenizer, lower_case: bool) -> Labelled:
    texts = [text.lower() for text in split.texts] if lower_case else split.texts
    examples = Examples(
        batch=lambda rows: tokenizer([texts[row] for row in rows], padding="longest"),
        lengths=np.array([tokenizer.length(text) for text in texts]),
    )
    return Labelled(examples, split.y, np.ones(len(texts)))
