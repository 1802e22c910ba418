"""Any transformers text encoder, such as BERT, XLM-R or Bangla-BERT."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, ModelError, TextReader
from memefuse.features.model_kinds import require_kind
from memefuse.features.tokenizer import Tokenizer
from memefuse.features.weights import load_model

if TYPE_CHECKING:
    from torch import Tensor

    from memefuse.features.device import Device


class TextEncoder(TextReader):
    """Gives `embedding` (width,) and `tokens` (length, width), from the last layer.

    Attributes:
        max_tokens: The number of tokens to which a text is truncated.
        pooling: "mean" over the tokens, or the "first" token. The mean is the default, since a
            frozen model's first token was not trained to summarise a text.
    """

    sequences: ClassVar[tuple[str, ...]] = ("tokens",)
    has_int8: ClassVar[bool] = True

    max_tokens: int = Field(default=128, ge=3)
    pooling: Literal["mean", "first"] = "mean"

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        model = device.place(self.load_network())
        tokenizer = self.load_tokenizer()

        def forward(**tokens: "Tensor") -> "list[Tensor]":
            states = model(**tokens).last_hidden_state.float()  # (batch, length, width)
            return [self._pool(states, tokens["attention_mask"]), *([states] if sequences else [])]

        def run(texts: Sequence[str]) -> Columns:
            tokens = tokenizer(texts, padding="longest")
            embedding, *states = device.run_rows(forward, **tokens)
            tokenizer.count_truncated(texts)
            columns: Columns = {"embedding": embedding}
            if states:
                lengths = tokens["attention_mask"].sum(1).tolist()
                columns["tokens"] = [row[:n] for row, n in zip(states[0], lengths, strict=True)]
            return columns

        return Encoder(
            prepare=lambda inputs: inputs["text"],
            run=run,
            length=lambda inputs: tokenizer.length(inputs["text"]),
            notes=tokenizer.notes,
            batch_size=device.batch_for(memes_per_core=8),
            thread_safe=True,
        )

    def load_network(self) -> Any:
        """The transformers model, which a head may also fine-tune."""
        from transformers import AutoModel, AutoModelForTextEncoding

        config = self._config()
        kind = AutoModelForTextEncoding if config.is_encoder_decoder else AutoModel
        model = load_model(kind, self, unused=("pooler.",))
        require_positions(model, self, self.max_tokens)
        return model

    def load_tokenizer(self) -> Tokenizer:
        return Tokenizer(self, self.max_tokens)

    def _config(self) -> Any:
        return require_kind(self, "text-encoder")

    def _pool(self, states: "Tensor", mask: "Tensor") -> "Tensor":
        if self.pooling == "first":
            return states[:, 0]
        mask = mask.unsqueeze(-1)
        return (states * mask).sum(1) / mask.sum(1).clamp(min=1)


def count_positions(model: Any) -> int | None:
    """The model's maximum sequence length, or None if it has no learned position embeddings."""
    positions = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if positions is None:
        return None
    # RoBERTa's positions start after its padding index.
    start = 0 if positions.padding_idx is None else positions.padding_idx + 1
    return int(positions.num_embeddings - start)


def require_positions(model: Any, extractor: Extractor, max_tokens: int) -> None:
    """Raise ModelError if `max_tokens` exceeds the model's maximum sequence length."""
    if (most := count_positions(model)) and max_tokens > most:
        raise ModelError(
            f"{extractor.model} reads at most {most} tokens, and `max_tokens` is "
            f"{max_tokens}. Lower it in the recipe."
        )
