"""Sentiment of text and pictures. Each model gives `logits`, negative first and positive last."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.dtypes import StringDType
from pydantic import Field
from safetensors.numpy import load_file

from memefuse.features.base import (
    FOLDER_MARK,
    Columns,
    Encoder,
    Inputs,
    ModelError,
    Signature,
)
from memefuse.features.classifier import class_names
from memefuse.features.fitted import (
    WEIGHTS_FILE,
    AdaptedClassifier,
    Description,
    Fitted,
    read_checkpoint_json,
)
from memefuse.features.formulas import Formula, one_by_one
from memefuse.features.language import ANY_LANGUAGE, detect_language
from memefuse.features.sentiment.polarity import polarity
from memefuse.features.weights import loading

if TYPE_CHECKING:
    from memefuse.features.device import Device

DESCRIPTION_FILE = "sentiment.json"


class FittedSentiment(Fitted):
    shipped = Path(__file__).parent / "shipped"
    description_file = DESCRIPTION_FILE
    mark = FOLDER_MARK

    vectors: ClassVar[tuple[str, ...]] = ("logits",)


class ProbeDescription(Description):
    kind: Literal["probe"] = "probe"
    trained_on: dict[str, Any]  # The signature of the stage whose embedding it reads.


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
        found = Counter(filter(None, read("language")))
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
        model, tokenizer = self.load_classifier("text-sentiment")
        names = self._name_outputs(class_names(device.place(model)))
        order = self._order(names)

        def run(texts: Sequence[str]) -> Columns:
            [logits] = tokenizer.run(device, lambda **tokens: [model(**tokens).logits], texts)
            languages = np.array([detect_language(text) for text in texts], StringDType())
            return {"logits": logits[:, order], "language": languages}

        edit = str.lower if adapter and adapter.lower_case else str
        return tokenizer.encoder(device, run, edit, classes=[names[index] for index in order])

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


class SentimentProbe(FittedSentiment):
    """Gives sentiment `logits` (classes,), from a linear probe.

    Attributes:
        model: The name of a shipped probe, or a folder that `memefuse fit image-sentiment` wrote.
        backbone: The stage whose embedding it reads.
    """

    reads = ()
    remedy = (
        "Set the stage's `model` in a recipe to a shipped probe, or to a folder that "
        "`memefuse fit image-sentiment` wrote."
    )

    model: str = Field(default="oasis-siglip2", min_length=1)
    revision: None = None
    backbone: str = "image"

    def sources(self) -> dict[str, str]:
        return {"embedding": f"{self.backbone}.embedding"}

    def check_sources(self, signatures: Mapping[str, Signature]) -> None:
        wanted, given = self._description().trained_on, signatures[self.backbone]
        self.require_features("image-sentiment", wanted, self.backbone, given)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        with loading(self):
            arrays = load_file(self.folder / WEIGHTS_FILE)
            weight, bias = arrays["weight"], arrays["bias"]  # (classes, width) and (classes,)
        return one_by_one(
            lambda inputs: {"logits": weight @ inputs["embedding"] + bias},
            legend={"classes": self._description().classes},
        )

    def _description(self) -> ProbeDescription:
        return read_checkpoint_json(self.folder / DESCRIPTION_FILE, ProbeDescription, "a probe")


class CombinedSentiment(Formula):
    """Gives `text` and `image`, the two stages' logits, and their `sum`, as Das et al. do.

    Models with the same number of classes are summed class by class. Otherwise the sum has two
    classes, the most negative and the most positive.

    Attributes:
        text: The stage that gives the text's sentiment.
        image: The stage that gives the picture's sentiment.
    """

    vectors = ("text", "image", "sum")

    model: Literal["sum"] = "sum"
    text: str = "text-sentiment"
    image: str = "image-sentiment"

    def sources(self) -> dict[str, str]:
        return {"of text": f"{self.text}.logits", "of image": f"{self.image}.logits"}

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        def compute(inputs: Inputs) -> Columns:
            text, image = inputs["of text"], inputs["of image"]
            shared = slice(None) if len(text) == len(image) else [0, -1]
            return {"text": text, "image": image, "sum": text[shared] + image[shared]}

        return one_by_one(compute)
