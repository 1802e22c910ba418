"""Text sentiment, from an adapter that `fit` trained or from any transformers classifier."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.dtypes import StringDType
from pydantic import Field

from memefuse.features.adapted import AdaptedClassifier
from memefuse.features.base import Columns, Encoder, ModelError
from memefuse.features.language import ANY_LANGUAGE, count_languages, detect_language
from memefuse.features.sentiment.checkpoint import FittedSentiment
from memefuse.features.sentiment.polarity import polarity
from memefuse.features.tokenizer import Tokenizer

if TYPE_CHECKING:
    from memefuse.features.device import Device


class TextSentiment(FittedSentiment, AdaptedClassifier):
    """Gives sentiment `logits` (classes,), and the detected `language` of the text.

    Attributes:
        model: A shipped adapter, a folder that `memefuse fit` wrote, or a transformers classifier.
        labels: The class names in the checkpoint's order, if its config has only LABEL_0 and so on.
        language: The model's language code, or "any". It affects only a warning. By default, an
            adapter's own, or English.
    """

    details = ("language",)
    model_facts = ("labels", "language")
    warning_settings = ("language",)

    model: str = Field(default="sst2-roberta", min_length=1)
    labels: list[str] | None = None
    language: str | None = None

    def warning_for_outputs(self, read: Callable[[str], Any]) -> str | None:
        own = self.language or self.own_language
        found = count_languages(read("language"))
        if own == ANY_LANGUAGE or 2 * found[own] >= found.total():
            return None
        return (
            f"only {found[own]} of {found.total()} texts seem to be in the model's language, "
            f"{own}, and {found.most_common(1)[0][0]} is the commonest. Their sentiment means "
            "little. Give the stage another `model`, or set `language` if this one knows theirs."
        )

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        if (adapter := self.adapter) and self.labels:
            raise ModelError(f"the adapter {self.folder.name} has its classes. Drop `labels`.")
        model, source, classes = self.load_classifier("text-sentiment")
        names, lower_case = self._name_outputs(classes), adapter and adapter.lower_case
        order = self._order(names)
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

    def _name_outputs(self, classes: list[str]) -> list[str]:
        if self.labels and len(self.labels) != len(classes):
            raise ModelError(
                f"{self.model} has {len(classes)} outputs, and `labels` names "
                f"{len(self.labels)}. Name each one."
            )
        return self.labels or classes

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
