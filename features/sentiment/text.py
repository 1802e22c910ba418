"""Text sentiment, from an adapter that `fit` trained or from any transformers classifier."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.dtypes import StringDType
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, ModelError, TextReader
from memefuse.features.fitted import read_checkpoint_json
from memefuse.features.model_kinds import require_kind
from memefuse.features.sentiment.checkpoint import (
    DESCRIPTION_FILE,
    AdapterDescription,
    FittedSentiment,
)
from memefuse.features.sentiment.language import count_languages, detect_language
from memefuse.features.sentiment.polarity import polarity
from memefuse.features.text_encoder import TextEncoder, require_positions
from memefuse.features.tokenizer import Tokenizer
from memefuse.features.weights import load_model

if TYPE_CHECKING:
    from memefuse.features.device import Device

ANY_LANGUAGE = "any"


class TextSentiment(FittedSentiment, TextReader):
    """Gives sentiment `logits` (classes,), and the detected `language` of the text.

    Attributes:
        model: A shipped adapter, a folder that `memefuse fit` wrote, or a transformers classifier.
        max_tokens: The number of tokens to which a text is truncated.
        labels: The class names in the checkpoint's order, if its config has only LABEL_0 and so on.
        language: The model's language code, or "any". It affects only a warning. By default, an
            adapter's own, or English.
    """

    details = ("language",)
    model_facts = ("labels", "language")
    warning_settings = ("language",)

    model: str = Field(default="sst2-roberta", min_length=1)
    max_tokens: int = Field(default=128, ge=3)
    labels: list[str] | None = None
    language: str | None = None

    def identify(self, digest: Callable[[Path], str]) -> str | None:
        return super().identify(digest) if self._is_adapter else None

    def warning_for_outputs(self, read: Callable[[str], Any]) -> str | None:
        own = self.language or (self._description().language if self._is_adapter else "en")
        found = count_languages(read("language"))
        if own == ANY_LANGUAGE or 2 * found[own] >= found.total():
            return None
        return (
            f"only {found[own]} of {found.total()} texts seem to be in the model's language, "
            f"{own}, and {found.most_common(1)[0][0]} is the commonest. Their sentiment means "
            "little. Give the stage another `model`, or set `language` if this one knows theirs."
        )

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        source: Extractor = self
        if self._is_adapter:
            from memefuse.features.sentiment.adapter import load_adapted

            if self.labels:
                raise ModelError(f"the adapter {self.folder.name} has its classes. Drop `labels`.")
            adapter = self._description()
            source = TextEncoder(model=adapter.base_model, revision=adapter.base_revision)
            model = load_adapted(source, self.folder, adapter)
            names, lower_case = adapter.classes, adapter.lower_case
        else:
            from transformers import AutoModelForSequenceClassification

            require_kind(self, "text-sentiment")
            model = load_model(AutoModelForSequenceClassification, self)
            names, lower_case = self._name_outputs(model.config), False
        order = self._order(names)
        require_positions(model, self, self.max_tokens)
        model, tokenizer = device.place(model), Tokenizer(source, self.max_tokens)

        def cased(text: str) -> str:
            return text.lower() if lower_case else text

        def run(texts: Sequence[str]) -> Columns:
            tokens = tokenizer(texts, padding="longest")
            [logits] = device.run_rows(lambda **inputs: [model(**inputs).logits], **tokens)
            tokenizer.count_truncated(texts)
            languages = np.array([detect_language(text) for text in texts], StringDType())
            return {"logits": logits[:, order], "language": languages}

        return Encoder(
            prepare=lambda inputs: cased(inputs["text"]),
            run=run,
            length=lambda inputs: tokenizer.length(cased(inputs["text"])),
            notes=tokenizer.notes,
            legend={"classes": [names[index] for index in order]},
            batch_size=device.batch_for(memes_per_core=8),
            thread_safe=True,
        )

    @property
    def _is_adapter(self) -> bool:
        return (self.folder / DESCRIPTION_FILE).is_file()

    def _description(self) -> AdapterDescription:
        return read_checkpoint_json(
            self.folder / DESCRIPTION_FILE, AdapterDescription, "an adapter"
        )

    def _name_outputs(self, config: Any) -> list[str]:
        if self.labels and len(self.labels) != config.num_labels:
            raise ModelError(
                f"{self.model} has {config.num_labels} outputs, and `labels` names "
                f"{len(self.labels)}. Name each one."
            )
        return self.labels or [str(config.id2label[index]) for index in range(config.num_labels)]

    def _order(self, names: Sequence[str]) -> list[int]:
        """The output indices from negative to positive. Unknown class names raise ModelError."""
        ranks = {rank: i for i, name in enumerate(names) if (rank := polarity(name)) is not None}
        if len(ranks) < len(names) or not min(ranks) < 0 < max(ranks):
            raise ModelError(
                f"cannot tell which outputs of {self.model} are negative and positive, from "
                f"{', '.join(names[:12])}. Name them in its order, in the recipe's stage: "
                'labels = ["negative", "neutral", "positive"].'
            )
        return [ranks[rank] for rank in sorted(ranks)]
