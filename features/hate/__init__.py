"""Whether a meme's words are hateful, as opposed to merely naming a group."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from memefuse.features.base import FOLDER_MARK, Columns, Encoder, ModelError
from memefuse.features.classifier import class_names
from memefuse.features.fitted import AdaptedClassifier
from memefuse.features.language import readable_in

if TYPE_CHECKING:
    from memefuse.features.device import Device

DESCRIPTION_FILE = "hate.json"
MENTION = "harmless mention"
CLASSES = ("not hateful", "hateful", MENTION)  # An adapter's. Only an English one has the third.
# A classifier's hateful classes, by their names. The second pattern counts if the first finds none.
HATEFUL_NAMES = ("hate", "toxic|offensive|abusive")
NEGATED = re.compile(r"no[nt]?[\W_]*(hate|toxic|offensive|abusive)|inoffensive")
# Many hateful memes have harmless words, so the model counts only where it is sure. The score rises
# towards RISE around the log-odds SURE of hate, and falls to -FALL between two of a mention.
RISE, SURE = 2.0, 2.5
FALL, MENTION_BETWEEN = 3.5, (0.0, 4.0)
UNREAD = "texts in a language that the hate model cannot read, on which it gives no opinion"


class HateText(AdaptedClassifier):
    """Gives `score` (1,), by how much the words should move a meme's score, and `log_odds` (1,).

    `log_odds` is the model's own opinion that they are hateful. `score` is positive where it is
    sure of that, negative for a harmless mention of a group or for counter-speech, and near 0 for
    other words. Both are exactly 0, for no opinion, if a text has no words or is in another
    language.

    Attributes:
        model: A shipped adapter, a folder that `memefuse fit` wrote, or a transformers classifier.
        hateful: The names of the classes that mean hate. By default they are recognised.
        languages: The codes of the languages that the model reads, such as "en" and "bn", or "any".
            By default, an adapter's own, or English.
    """

    shipped = Path(__file__).parent / "shipped"
    description_file = DESCRIPTION_FILE
    mark = FOLDER_MARK

    vectors = ("score",)
    details = ("log_odds",)
    model_facts = ("hateful", "languages")

    model: str = Field(default="hate-roberta", min_length=1)
    hateful: list[str] | None = Field(default=None, min_length=1)
    languages: list[str] | None = Field(default=None, min_length=1)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        readable = readable_in(self.languages or [self.own_language])
        model, tokenizer = self.load_classifier("hate-text")
        classes = class_names(device.place(model))
        is_exclusive = model.config.problem_type != "multi_label_classification"
        hateful = self._hateful_classes(classes, is_exclusive)
        mentions = np.isin(classes, [MENTION])

        def run(texts: Sequence[str]) -> Columns:
            log_odds, scores = np.zeros((2, len(texts), 1), np.float32)
            worded = [row for row, text in enumerate(texts) if any(map(str.isalpha, text))]
            parts = {row: part for row in worded if (part := readable(texts[row]))}
            if len(parts) < len(worded):
                tokenizer.notes[UNREAD] += len(worded) - len(parts)
            if read := [*parts.values()]:
                [logits] = tokenizer.run(device, lambda **tokens: [model(**tokens).logits], read)
                hate, mention = (
                    _log_odds(logits, own, is_exclusive) for own in (hateful, mentions)
                )
                log_odds[[*parts], 0], scores[[*parts], 0] = hate, _score(hate, mention)
            return {"score": scores, "log_odds": log_odds}

        return tokenizer.encoder(device, run, plain)

    def _hateful_classes(self, classes: Sequence[str], is_exclusive: bool) -> NDArray[np.bool_]:
        plainly = [name for name in classes if not NEGATED.search(name.lower())]
        guesses = ([n for n in plainly if re.search(word, n.lower())] for word in HATEFUL_NAMES)
        names = {*(self.hateful or next(filter(None, guesses), ()))}
        has_no_other = is_exclusive and 1 < len(classes) == len(names)
        if not names or not names <= {*classes} or has_no_other:
            raise ModelError(
                f"cannot tell which outputs of {self.model} mean hate, from "
                f"{', '.join(classes[:12])}. Name them in the recipe's stage, as in: "
                f'hateful = ["{classes[-1]}"].'
            )
        return np.isin(classes, [*names])


def plain(text: str) -> str:
    """A text in lower case and on one line, since a meme's capitals and line breaks say nothing."""
    return " ".join(text.lower().split())


def _score(hate: NDArray[Any], mention: NDArray[Any]) -> NDArray[Any]:
    from scipy.special import expit

    return np.asarray(RISE * expit(hate - SURE) - np.interp(mention, MENTION_BETWEEN, (0, FALL)))


def _log_odds(logits: NDArray[Any], chosen: NDArray[np.bool_], is_exclusive: bool) -> NDArray[Any]:
    towards: NDArray[Any] = np.logaddexp.reduce(logits[:, chosen], 1)
    if is_exclusive and not chosen.all():
        towards -= np.logaddexp.reduce(logits[:, ~chosen], 1)
    return towards
