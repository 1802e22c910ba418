"""The heads that fine-tune a pretrained encoder: `finetune`, and Das et al.'s `visualbert`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import HeadError, Needs, pack_json, unpack_json
from memefuse.classifiers.blocks import RAW_TEXT, Inputs, Integers, Sequences, Texts, pad, without
from memefuse.classifiers.head import CAPTION_ENCODER
from memefuse.classifiers.neural.head import START, Examples, NetworkHead

if TYPE_CHECKING:
    from torch import nn

ENCODER = "encoder"  # The role, and the setting, of the model that reads the meme's text.

Start = tuple[dict[str, Any], dict[str, Any], str]  # A config, weights and a tokenizer's JSON.


class FineTuneHead(NetworkHead):
    """The MUTE paper's transformer models: a fine-tuned text encoder, alone or in its fusion.

    Other features are fused with its first-token state. It also has the training settings of
    `NetworkHead`.

    Attributes:
        encoder: The recipe's stage whose model is fine-tuned.
        layers: The number of top layers to train. By default the whole model is trained.
        max_tokens: The number of tokens to which a text is truncated.
        learning_rate: The peak learning rate of the pretrained weights.
        new_learning_rate: The peak learning rate of the newly initialised weights.
    """

    name = "finetune"

    encoder: str = "xlmr"
    layers: int | None = Field(default=None, ge=0)
    max_tokens: int = Field(default=50, ge=3)
    seeds: int = Field(default=1, ge=1, le=100)
    epochs: int = Field(default=3, ge=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    learning_rate: float = Field(default=3e-5, gt=0)
    new_learning_rate: float = Field(default=5e-4, gt=0)

    @property
    def needs(self) -> Needs:
        return Needs(text=True, captions=True, fine_tunes=True, backbones={ENCODER: self.encoder})

    def check(self, features: Sequence[str]) -> None:
        for role in self._fine_tuning.backbones:
            self._load(role, None)

    def _load(self, role: str, inputs: Inputs | None) -> Start:
        """What the role's encoder starts from. With no `inputs`, it is only checked."""
        from memefuse.classifiers.neural.pretrained import describe, top_layers

        if role not in self._fine_tuning.backbones:
            raise HeadError(f"the {self.name} head was given no model for its {role}.")
        model, tokenizer = self._fine_tuning.backbones[role](self.max_tokens)
        if self.layers is not None:
            top_layers(model, self.layers)  # Raises if the model has too few layers.
        return *describe(model), tokenizer

    def _fusion(self, widths: Sequence[int], classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import MuteFusion

        return MuteFusion(widths, self.dropout, classes)

    def _divide(self, inputs: Inputs) -> tuple[dict[str, Texts], Inputs]:
        """The texts, and the features that are read as vectors."""
        texts = {name: block for name, block in inputs.items() if isinstance(block, Texts)}
        return texts, without(inputs, *texts, *self.needs.always)

    def _prepare(self, inputs: Inputs) -> None:
        texts, vectors = self._divide(inputs)
        if RAW_TEXT not in texts:
            raise HeadError(f"the {self.name} head needs the memes' text, as {RAW_TEXT}.")
        other = CAPTION_ENCODER if CAPTION_ENCODER in self.needs.backbones else ENCODER
        readers = {RAW_TEXT: ENCODER} | dict.fromkeys(without(texts, RAW_TEXT), other)
        self._facts |= {"readers": readers, "encoders": {}}
        self._fit_scaling(vectors)
        for role in dict.fromkeys(readers.values()):
            config, weights, tokenizer = self._load(role, inputs)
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

    def _examples(self, inputs: Inputs) -> Examples:
        readers, (texts, vectors) = self._facts["readers"], self._divide(inputs)
        if texts.keys() != readers.keys() or vectors.keys() != self._facts["widths"].keys():
            wanted = ", ".join([*readers, *self._facts["widths"]])
            raise HeadError(f"the head was trained on {wanted}, and got {', '.join(inputs)}.")
        ids = [self._tokenize(role, texts[name]) for name, role in readers.items()]
        pads = [self._facts["encoders"][role].get("pad_token_id") or 0 for role in readers.values()]
        x = self._scaled(vectors, len(ids[0]))

        def batch(rows: Integers) -> dict[str, Any]:
            arrays: dict[str, Any] = {"vectors": x[rows]}
            for index, (each, padding) in enumerate(zip(ids, pads, strict=True)):
                padded, mask = pad([each[row] for row in rows], np.int64(padding))
                arrays |= {
                    f"{index}:input_ids": padded,
                    f"{index}:attention_mask": mask.astype(np.int64),
                }
            return arrays

        return Examples(batch, np.array([len(each) for each in ids[0]]))

    def _tokenize(self, role: str, texts: Texts) -> list[list[int]]:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(unpack_json(self._arrays[f"tokenizer/{role}"]))
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_tokens)
        return [tokenizer.encode(text).ids for text in texts.values]


class VisualBertHead(FineTuneHead):
    """VisualBERT, fine-tuned on the text and cached region features.

    It also has the settings of `FineTuneHead` and `NetworkHead`.

    Attributes:
        encoder: The stage to start from, VisualBERT or BERT. BERT gets a new visual projection.
        caption_encoder: The stage whose model is fine-tuned on captions, if any are features.
        regions: The stage that gives the region features.
        max_tokens: The number of tokens to which a text is truncated.
    """

    name = "visualbert"
    fusions = ("concat", "bilinear")

    encoder: str = "visualbert"
    caption_encoder: str = "bert"
    regions: str = "regions"
    max_tokens: int = Field(default=48, ge=3)

    @property
    def needs(self) -> Needs:
        backbones = {ENCODER: self.encoder, CAPTION_ENCODER: self.caption_encoder}
        always, regions = [f"{self.regions}.features"], {ENCODER: self.regions}
        return replace(super().needs, always=always, backbones=backbones, regions=regions)

    def check(self, features: Sequence[str]) -> None:
        if self.fusion == "bilinear" and list(features) == self.needs.always:
            raise HeadError("bilinear fusion needs a second side. Name one with --features.")
        super().check(features)

    def _load(self, role: str, inputs: Inputs | None) -> Start:
        from memefuse.classifiers.neural.pretrained import bert_to_visual

        config, weights, tokenizer = super()._load(role, inputs)
        if role == ENCODER and config["model_type"] not in ("visual_bert", "bert"):
            raise HeadError(
                f"stage {self.encoder} holds a {config['model_type']} model. The visualbert head "
                "starts from VisualBERT or from BERT; set its `encoder` to such a stage."
            )
        if inputs and role == ENCODER and config["model_type"] == "bert":
            self._facts["new"] = ["embeddings.visual_"]
            config, weights = bert_to_visual(config, weights, self._regions(inputs).width)
        return config, weights, tokenizer

    def _regions(self, inputs: Inputs) -> Sequences:
        [name] = self.needs.always
        if not isinstance(block := inputs.get(name), Sequences):
            raise HeadError(f"the visualbert head needs regions, as {name}.")
        return block

    def _fusion(self, widths: Sequence[int], classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import DasFusion

        return DasFusion(widths, self.dropout, classes, self.fusion == "bilinear")

    def _examples(self, inputs: Inputs) -> Examples:
        texts, regions = super()._examples(inputs), self._regions(inputs)
        if (width := self._facts["encoders"][ENCODER]["visual_embedding_dim"]) != regions.width:
            raise HeadError(
                f"the model of stage {self.encoder} reads regions that are {width} wide, and stage "
                f"{self.regions} gives {regions.width}. Use the checkpoint's own detector, import "
                "its regions, or start from BERT with --set encoder=bert."
            )

        def batch(rows: Integers) -> dict[str, Any]:
            values, mask = regions.read(rows)
            visual = {"0:visual_embeds": values, "0:visual_attention_mask": mask.astype(np.int64)}
            return {**texts.batch(rows), **visual}

        return Examples(batch, texts.lengths + regions.lengths())
