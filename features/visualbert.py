"""VisualBERT, frozen, over a meme's text and the regions that are already in the cache."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from memefuse.features.base import Columns, Encoder, Inputs, ModelError, Signature
from memefuse.features.model_kinds import require_kind
from memefuse.features.text_encoder import TextEncoder, Tokenizer

if TYPE_CHECKING:
    from torch import Tensor

    from memefuse.features.device import Device

log = logging.getLogger(__name__)

# The released checkpoints come with no tokenizer, and were trained with this one.
BERT = TextEncoder(
    model="google-bert/bert-base-uncased", revision="86b5e0934494bd15c9632b12f734a8a67f723594"
)
BERT_WORDS = 30522


class VisualBert(TextEncoder):
    """Gives `embedding` (width,), from the last layer of a frozen VisualBERT.

    Attributes:
        max_tokens: The number of tokens to which a text is truncated.
        pooling: The "first" token, which pretraining taught to match text and picture, or "mean".
        regions: The stage that gives the region features.
        detector: The detector that the checkpoint was trained with, as KIND or KIND:MODEL. It
            affects only a warning.
    """

    sequences = ()
    has_int8 = False
    model_facts = ("detector",)
    warning_settings = ("detector",)

    pooling: Literal["mean", "first"] = "first"
    regions: str = "regions"
    detector: str = "visual-genome"

    def sources(self) -> dict[str, str]:
        return {**super().sources(), "regions": f"{self.regions}.features"}

    def warning_for_sources(self, signatures: Mapping[str, Signature]) -> str | None:
        kind, weights = (signatures[self.regions][key] for key in ("extractor", "weights"))
        given = f"{kind}:{weights.removeprefix('import:').partition('@')[0]}"
        if self.detector in (kind, given) or kind == "imported":  # An import names no detector.
            return None
        return (
            f"{self.model} was trained on regions from a {self.detector} detector, and stage "
            f"{self.regions} has them from {given}. Those are another space, even at the same "
            "width. Bring the right ones with `memefuse cache import`, or, if the checkpoint does "
            f'know these, set `detector = "{kind}"` in its stage.'
        )

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        import torch
        from torch.nn.utils.rnn import pad_sequence

        model = device.place(self.load_network())
        tokenizer, width = self.load_tokenizer(), model.config.visual_embedding_dim

        def prepare(inputs: Inputs) -> tuple[str, "Tensor"]:
            if (given := inputs["regions"].shape[1]) != width:
                raise ModelError(
                    f"{self.model} reads regions that are {width} wide, and stage {self.regions} "
                    f"gives {given}. Use the checkpoint's own detector, or import its regions."
                )
            return inputs["text"], torch.from_numpy(inputs["regions"].astype(np.float32))

        def forward(**inputs: "Tensor") -> "list[Tensor]":
            mask = torch.cat([inputs["attention_mask"], inputs["visual_attention_mask"]], 1)
            return [self._pool(model(**inputs).last_hidden_state.float(), mask)]

        def run(batch: Sequence[tuple[str, "Tensor"]]) -> Columns:
            texts, regions = zip(*batch, strict=True)
            real = [torch.ones(len(each), dtype=torch.long) for each in regions]
            [embedding] = device.run(
                forward,
                **tokenizer(texts, padding="longest"),
                visual_embeds=pad_sequence(list(regions), batch_first=True),
                visual_attention_mask=pad_sequence(real, batch_first=True),
            )
            tokenizer.count_truncated(texts)
            return {"embedding": embedding}

        return Encoder(
            prepare, run, lambda inputs: tokenizer.length(inputs["text"]), tokenizer.notes
        )

    def load_tokenizer(self) -> Tokenizer:
        try:
            return super().load_tokenizer()
        except ModelError:
            if self._config().vocab_size != BERT_WORDS:
                raise
        log.info("%s has no tokenizer of its own, so that of %s is used", self.model, BERT.model)
        return Tokenizer(BERT, self.max_tokens)

    def _config(self) -> Any:
        return require_kind(self, "visualbert")
