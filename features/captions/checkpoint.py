"""A captioner's description in `captioner.json`, which is read without torch, and its words."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from memefuse.features.fitted import read_checkpoint_json

DESCRIPTION_FILE = "captioner.json"
SHIPPED = Path(__file__).parent / "shipped"

START, END, UNKNOWN = range(3)
SPECIAL = ("<start>", "<end>", "<unknown>")
MOST_WORDS = 10_000


class Design(BaseModel):
    """The decoder's architecture and sizes."""

    model_config = ConfigDict(frozen=True)

    decoder: str
    summary_width: int = Field(ge=1)
    part_width: int = Field(ge=1)
    width: int = Field(ge=1)  # The size of word embeddings and of projected features.
    hidden: int = Field(ge=1)


class Description(BaseModel):
    """The content of `captioner.json`."""

    format: int = 1
    design: Design
    trained_on: dict[str, Any]  # The signature of the stage whose features it reads.
    training: dict[str, Any]  # The corpus and the settings.
    words: list[str]


def read_description(folder: Path) -> Description:
    return read_checkpoint_json(folder / DESCRIPTION_FILE, Description, "a captioner")


def split_words(caption: str) -> list[str]:
    """Lower-case words, stripped of punctuation. Caption metrics use the same tokenisation."""
    words = []
    # Flickr8k writes "dog 's", where others write "dog's".
    for word in f"{caption.lower()} ".replace(" 's ", "'s ").split():
        # By category, since a pattern of letters would cut off Bengali's vowel signs.
        marks = "".join(char for char in word if unicodedata.category(char)[0] in "PS")
        if bare := word.strip(marks):
            words.append(bare)
    return words


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._tokens = [*SPECIAL, *words]
        self._numbers = {word: number for number, word in enumerate(words, len(SPECIAL))}

    @classmethod
    def count(cls, captions: Iterable[Sequence[str]], least: int, most: int = MOST_WORDS) -> Self:
        """Build it from the `most` commonest words that occur at least `least` times."""
        counts = Counter(word for words in captions for word in words)
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        return cls([word for word in ranked[:most] if counts[word] >= least])

    def __len__(self) -> int:
        return len(self._tokens)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [START, *(self._numbers.get(word, UNKNOWN) for word in words), END]

    def decode(self, numbers: Iterable[int]) -> str:
        return " ".join(self._tokens[number] for number in numbers if number >= len(SPECIAL))
