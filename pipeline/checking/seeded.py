"""Seeded random weights and a toy tokenizer, which stand in for the released ones."""

import math
import string
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
BENGALI = [chr(code) for code in range(0x980, 0xA00)]
VOCABULARY = [*SPECIAL, *string.ascii_letters, *string.digits, *string.punctuation, *BENGALI]
IDS = {"vocab_size": len(VOCABULARY), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
POOL = 1_000_003  # A prime, so that no two rows of a matrix start at the same place in it.


class Weights:
    """Cuts arrays from one pool of random numbers, which is far quicker than drawing each."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._pool = self._random.standard_normal(POOL, np.float32)

    def normal(self, shape: tuple[int, ...], deviation: float) -> NDArray[np.float32]:
        count, start = math.prod(shape), int(self._random.integers(POOL))
        rolled = np.concatenate([self._pool[start:][:count], self._pool[:start][:count]])
        return np.resize(rolled * np.float32(deviation), shape)

    def layer(self, shape: tuple[int, ...], gain: float = 1) -> NDArray[np.float32]:
        """A layer that multiplies the scale of its input by `gain`."""
        return self.normal(shape, gain / math.sqrt(math.prod(shape[1:])))


def seeded_state(model: Any, **gains: float) -> dict[str, torch.Tensor]:
    """A seeded random state dict for a model, which may be on the meta device.

    A weight whose name contains a key of `gains` is scaled by the first such gain.
    """
    weights, state = Weights(), {}
    for name, tensor in model.state_dict().items():
        shape = tuple(tensor.shape)
        gain = next((gain for part, gain in gains.items() if part in name), 1.0)
        if len(shape) > 1:
            values = weights.layer(shape, gain)
        elif name.endswith(("weight", "running_var", "scale")):  # A normalisation's factors.
            values = 1 + weights.normal(shape, 0.05)
        else:
            values = weights.normal(shape, 0.01 * gain)
        state[name] = torch.as_tensor(values).to(tensor.dtype)
    return state


def save_tokenizer(folder: Path) -> None:
    """Save a character-level tokenizer."""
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
