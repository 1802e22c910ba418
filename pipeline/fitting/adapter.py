"""Training a LoRA adapter and a head on a frozen text encoder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.helpers import disable_input_dtype_casting
from safetensors.torch import load_file
from torch import Tensor, nn

from memefuse.cache import digest_json
from memefuse.classifiers.blocks import Examples, Floats, Integers, Labelled
from memefuse.classifiers.neural.loop import ClassifierLoop, has_bfloat16
from memefuse.features import Extractor
from memefuse.features.device import Device
from memefuse.features.fitted import WEIGHTS_FILE, AdapterDescription, digest_layers, load_base
from memefuse.features.language import main_language
from memefuse.features.text_encoder import TextEncoder, Tokenizer, VisualBert, require_positions
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.fitting.checkpoints import Weights, train_once
from memefuse.pipeline.fitting.job import AdapterSettings, Split
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.stage import open_stage

MAX_TOKENS = 128
SCALE = 2.0
WEIGHT_DECAY = 0.01
SCORING_BATCH = 16

Measure = Callable[[Integers, Floats], dict[str, Any]]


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


class AdapterTrainer:
    """Trains and scores adapters on the text encoder of the recipe's stage `name`.

    `corpus` is the training and dev texts with their labels, and `texts` counts the first. With
    `settings`, they identify the training.
    """

    def __init__(
        self, name: str, options: Options, corpus: object, texts: int, settings: AdapterSettings
    ) -> None:
        recipe = read_recipe(options.recipe).stage_of(name, TextEncoder, asker="--base")
        if isinstance(recipe.extractor, VisualBert):
            raise InputError(f"--base: stage {name} reads regions too. Name a text encoder.")
        stage = open_stage(name, recipe, cache_root(options.cache), options.precision)
        stage.require_weights()
        self._base, self._device = stage.extractor, Device(options.device)
        self._training = {
            "corpus": digest_json(corpus),
            "texts": texts,
            "settings": settings.model_dump(),
        }

    def train(
        self,
        classes: tuple[str, ...],
        train: Split,
        dev: Split,
        settings: AdapterSettings,
        path: Path,
        start: Path | None = None,
    ) -> None:
        """Train the adapter and write it beside its description `path`, unless it is there.

        `start` is the folder of an adapter to go on from. Its classes are the first of these.
        """
        base = self._base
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
            training=self._training,
            base_model=base.model,
            base_revision=base.revision,
            base_digest=digest_layers(model, layers),
            scale=SCALE,
            lower_case=all(text == text.lower() for text in train.texts),
            language=main_language(train.texts),
        )

        def new_loop() -> ClassifierLoop:
            lora = LoraConfig(
                r=settings.rank, lora_alpha=int(SCALE * settings.rank), target_modules=layers
            )
            inject_adapter_in_model(lora, model)  # This freezes all the other weights.
            for name in new:
                model.get_parameter(name).requires_grad_()
            learning = {n: p for n, p in model.named_parameters("model") if p.requires_grad}
            if start:
                saved = load_file(start / WEIGHTS_FILE)
                for name, parameter in learning.items():
                    values = saved[_saved_name(name)]
                    parameter.data[: len(values)] = values
            network, tokenizer = _Logits(model, self._device), Tokenizer(base, MAX_TOKENS)
            optimiser = torch.optim.AdamW(
                learning.values(), settings.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
            )
            schedule = settings.epochs, settings.texts_per_step, settings.seed
            splits = [_labelled(part, tokenizer, description.lower_case) for part in (train, dev)]
            return ClassifierLoop(network, optimiser, *schedule, splits[0], splits[1], decays=True)

        def as_saved(best: Weights) -> Weights:
            return {
                _saved_name(n): best[n] for n, _ in model.named_parameters("model") if n in best
            }

        train_once(new_loop, description, path, "an adapter", as_saved)

    def score(
        self, saved: Extractor, column: str, measure: Measure, dev: Split, test: Split | None
    ) -> dict[str, Any]:
        """Each split's size, and `measure` of its labels and of the saved adapter's `column`."""
        encoder, metrics = saved.load(self._device), {}
        for name, split in {"dev": dev, "test": test}.items():
            if split and (texts := split.texts):
                order = np.argsort([len(text) for text in texts], kind="stable")
                batches = np.array_split(order, -(-len(order) // SCORING_BATCH))
                values = [encoder([{"text": texts[i]} for i in rows])[column] for rows in batches]
                metrics[name] = {
                    "texts": len(texts),
                    **measure(split.y[order], np.concatenate(values)),
                }
        return metrics


def _saved_name(name: str) -> str:
    return name.removeprefix("model.").replace(".default.", ".")  # peft's name for an only adapter.


def _labelled(split: Split, tokenizer: Tokenizer, lower_case: bool) -> Labelled:
    texts = [text.lower() for text in split.texts] if lower_case else split.texts
    examples = Examples(
        batch=lambda rows: tokenizer([texts[row] for row in rows], padding="longest"),
        lengths=np.array([tokenizer.length(text) for text in texts]),
    )
    return examples, split.y, np.ones(len(texts))
