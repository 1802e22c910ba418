"""The `mute` and `finetune` heads, which fuse cached vectors and a fine-tuned text encoder."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import pack_json, unpack_json
from memefuse.classifiers.blocks import RAW_TEXT, Inputs, Integers, Texts
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.fusion import Concatenation
from memefuse.classifiers.neural.head import START, NetworkHead

if TYPE_CHECKING:
    from torch import Tensor, nn

    from memefuse.classifiers.neural.loop import Examples

ENCODER = "encoder"  # The role, and the setting, of the model that reads the meme's text.


class MuteHead(NetworkHead):
    """The MUTE paper's fusion network on cached features, with one branch per feature.

    Its settings are the training settings of `NetworkHead`.
    """

    name = "mute"

    batch_size: int = Field(default=64, ge=1)
    learning_rate: float = Field(default=3e-4, gt=0)

    def _study(self, inputs: Inputs) -> None:
        self._keep_scaling(Concatenation.fit(inputs)[0])

    def _build(self, classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import EncodeAndFuse, MuteFusion

        widths = list(self._facts["widths"].values())
        return EncodeAndFuse({}, [], widths, MuteFusion(widths, self.dropout, classes))

    def _examples(self, inputs: Inputs) -> "Examples":
        import torch

        from memefuse.classifiers.neural.loop import Examples

        x = self._scaling()(inputs)
        return Examples(lambda rows: {"vectors": torch.from_numpy(x[rows])}, np.zeros(len(x), int))


class TuningHead(NetworkHead):
    """Base class of heads that fine-tune a pretrained text encoder.

    Other features are fused with its first-token state. It also has the training settings of
    `NetworkHead`.

    Attributes:
        encoder: The recipe's stage whose model is fine-tuned.
        layers: The number of top layers to train. By default the whole model is trained.
        max_tokens: The number of tokens to which a text is truncated.
        learning_rate: The peak learning rate of the pretrained weights.
        new_learning_rate: The peak learning rate of the newly initialised weights.
    """

    reads_text = True
    reads_captions = True
    fine_tunes = True

    encoder: str
    layers: int | None = Field(default=None, ge=0)
    max_tokens: int = Field(default=50, ge=3)
    seeds: int = Field(default=1, ge=1, le=100)
    epochs: int = Field(default=3, ge=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    learning_rate: float = Field(default=3e-5, gt=0)
    new_learning_rate: float = Field(default=5e-4, gt=0)

    @abstractmethod
    def _fusion(self, widths: Sequence[int], classes: int) -> "nn.Module": ...

    def backbones(self, features: Sequence[str]) -> dict[str, str]:
        return {ENCODER: self.encoder}

    def check(self, features: Sequence[str]) -> None:
        from memefuse.classifiers.neural.pretrained import describe, top_layers

        for role, load in self._fine_tuning.backbones.items():
            model, _ = load(self.max_tokens)
            if self.layers is not None:
                top_layers(model, self.layers)  # Raises if the model has too few layers.
            self._check_backbone(role, describe(model)[0])

    def _check_backbone(self, role: str, config: dict[str, Any]) -> None:
        """Raise HeadError if a pretrained model with this config cannot fill the role."""

    def _role_for(self, text: str) -> str:
        return ENCODER

    def _adapt(
        self, role: str, model: Any, inputs: Inputs
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The config and the weights that an encoder starts from."""
        from memefuse.classifiers.neural.pretrained import describe

        return describe(model)

    def _vectors(self, inputs: Inputs) -> Inputs:
        return {name: block for name, block in inputs.items() if not isinstance(block, Texts)}

    def _study(self, inputs: Inputs) -> None:
        if not isinstance(inputs.get(RAW_TEXT), Texts):
            raise HeadError(f"the {self.name} head needs the memes' text, as {RAW_TEXT}.")
        captions = [n for n, block in inputs.items() if isinstance(block, Texts) and n != RAW_TEXT]
        readers = {name: self._role_for(name) for name in (RAW_TEXT, *captions)}
        self._facts |= {"readers": readers, "encoders": {}, "widths": {}}
        if vectors := self._vectors(inputs):
            self._keep_scaling(Concatenation.fit(vectors)[0])
        for role in dict.fromkeys(readers.values()):
            if role not in self._fine_tuning.backbones:
                raise HeadError(f"the {self.name} head was given no model for its {role}.")
            model, tokenizer = self._fine_tuning.backbones[role](self.max_tokens)
            config, weights = self._adapt(role, model, inputs)
            self._facts["encoders"][role] = config
            self._arrays[f"tokenizer/{role}"] = pack_json(tokenizer)
            self._arrays |= {f"{START}encoders.{role}.{n}": w.numpy() for n, w in weights.items()}

    def _rate_of(self, weight: str) -> float:
        return self.learning_rate if START + weight in self._arrays else self.new_learning_rate

    def _build(self, classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import EncodeAndFuse
        from memefuse.classifiers.neural.pretrained import build

        configs, readers = self._facts["encoders"], list(self._facts["readers"].values())
        new = self._facts.get("new", ())
        encoders = {role: build(config, self.layers, new) for role, config in configs.items()}
        vectors = list(self._facts["widths"].values())
        widths = [*(encoders[role].config.hidden_size for role in readers), *vectors]
        return EncodeAndFuse(encoders, readers, vectors, self._fusion(widths, classes))

    def _examples(self, inputs: Inputs) -> "Examples":
        import torch

        from memefuse.classifiers.neural.loop import Examples, pad_ids

        readers, vectors = self._facts["readers"], self._vectors(inputs)
        texts = {name: block for name, block in inputs.items() if isinstance(block, Texts)}
        if texts.keys() != readers.keys() or vectors.keys() != self._facts["widths"].keys():
            wanted = ", ".join([*readers, *self._facts["widths"]])
            raise HeadError(f"the head was trained on {wanted}, and got {', '.join(inputs)}.")
        ids = [self._tokenize(role, texts[name]) for name, role in readers.items()]
        pads = [self._facts["encoders"][role].get("pad_token_id") or 0 for role in readers.values()]
        x = self._scaling()(vectors) if vectors else None

        def batch(rows: Integers) -> "dict[str, Tensor]":
            tensors = {} if x is None else {"vectors": torch.from_numpy(x[rows])}
            for index, (each, pad) in enumerate(zip(ids, pads, strict=True)):
                padded = pad_ids([each[row] for row in rows], pad)
                tensors[f"{index}:input_ids"] = padded["ids"]
                tensors[f"{index}:attention_mask"] = padded["mask"].long()
            return tensors

        return Examples(batch, np.array([len(each) for each in ids[0]]))

    def _tokenize(self, role: str, texts: Texts) -> list[list[int]]:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(unpack_json(self._arrays[f"tokenizer/{role}"]))
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_tokens)
        return [tokenizer.encode(text).ids for text in texts.values]


class FineTuneHead(TuningHead):
    """The MUTE paper's transformer models: a fine-tuned text encoder, alone or in its fusion.

    It also has the settings of `TuningHead` and `NetworkHead`.

    Attributes:
        encoder: The recipe's stage whose model is fine-tuned.
    """

    name = "finetune"

    encoder: str = "xlmr"

    def _fusion(self, widths: Sequence[int], classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import MuteFusion

        return MuteFusion(widths, self.dropout, classes)
