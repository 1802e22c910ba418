"""VisualBERT, fine-tuned on the text and on cached regions, as Das et al. do."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field

from memefuse.classifiers.blocks import CAPTION, RAW_TEXT, Inputs, Integers, Sequences
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.neural.sides import ENCODER, TuningHead

if TYPE_CHECKING:
    from torch import Tensor, nn

    from memefuse.classifiers.neural.loop import Examples

CAPTION_ENCODER = "caption_encoder"


class VisualBertHead(TuningHead):
    """VisualBERT, fine-tuned on the text and cached region features.

    It also has the settings of `TuningHead` and `NetworkHead`.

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

    def needs(self) -> list[str]:
        return [self._region_block]

    def backbones(self, features: Sequence[str]) -> dict[str, str]:
        stages = super().backbones(features)
        if any(name.endswith(f".{CAPTION}") for name in features):
            stages[CAPTION_ENCODER] = self.caption_encoder
        return stages

    def regions_for(self, role: str) -> str | None:
        return self.regions if role == ENCODER else None

    def check(self, features: Sequence[str]) -> None:
        if self.fusion == "bilinear" and list(features) == self.needs():
            raise HeadError("bilinear fusion needs a second side. Name one with --features.")
        super().check(features)

    def _check_backbone(self, role: str, config: dict[str, Any]) -> None:
        if role == ENCODER and config["model_type"] not in ("visual_bert", "bert"):
            raise HeadError(
                f"stage {self.encoder} holds a {config['model_type']} model. The visualbert head "
                "starts from VisualBERT or from BERT; set its `encoder` to such a stage."
            )

    @property
    def _region_block(self) -> str:
        return f"{self.regions}.features"

    def _regions(self, inputs: Inputs) -> Sequences:
        if not isinstance(block := inputs.get(self._region_block), Sequences):
            raise HeadError(f"the visualbert head needs regions, as {self._region_block}.")
        return block

    def _role_for(self, text: str) -> str:
        return ENCODER if text == RAW_TEXT else CAPTION_ENCODER

    def _vectors(self, inputs: Inputs) -> Inputs:
        return super()._vectors({n: b for n, b in inputs.items() if n != self._region_block})

    def _adapt(
        self, role: str, model: Any, inputs: Inputs
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        from memefuse.classifiers.neural.pretrained import bert_to_visual

        config, weights = super()._adapt(role, model, inputs)
        self._check_backbone(role, config)
        if role != ENCODER or config["model_type"] == "visual_bert":
            return config, weights
        self._facts["new"] = ["embeddings.visual_"]
        return bert_to_visual(config, weights, self._regions(inputs).width)

    def _fusion(self, widths: Sequence[int], classes: int) -> "nn.Module":
        from memefuse.classifiers.neural.networks import DasFusion

        return DasFusion(widths, self.dropout, classes, self.fusion == "bilinear")

    def _examples(self, inputs: Inputs) -> "Examples":
        import torch

        from memefuse.classifiers.neural.loop import Examples

        texts, regions = super()._examples(inputs), self._regions(inputs)
        if (width := self._facts["encoders"][ENCODER]["visual_embedding_dim"]) != regions.width:
            raise HeadError(
                f"the model of stage {self.encoder} reads regions that are {width} wide, and stage "
                f"{self.regions} gives {regions.width}. Use the checkpoint's own detector, import "
                "its regions, or start from BERT with --set encoder=bert."
            )

        def batch(rows: Integers) -> "dict[str, Tensor]":
            values, mask = map(torch.from_numpy, regions.read(rows))
            visual = {"0:visual_embeds": values, "0:visual_attention_mask": mask.long()}
            return {**texts.batch(rows), **visual}

        return Examples(batch, texts.lengths + regions.lengths())
