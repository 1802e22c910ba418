"""Whether a meme's Bengali words are hateful, by a linear probe on hashed character n-grams.

The other models of `rank` read Bengali poorly. N-grams need no download, and survive OCR's slips.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np
import regex
from numpy.typing import NDArray
from pydantic import Field
from safetensors.numpy import load_file

from memefuse.features.base import FOLDER_MARK, Encoder, Inputs
from memefuse.features.fitted import WEIGHTS_FILE, Description, Fitted, read_checkpoint_json
from memefuse.features.formulas import one_by_one
from memefuse.features.language import FEWEST_LETTERS
from memefuse.features.weights import loading

if TYPE_CHECKING:
    from memefuse.features.device import Device

BENGALI_HATE = "bengali-hate"  # The stage.
DESCRIPTION_FILE = "ngrams.json"
# The n-grams are hashed, so a probe holds no vocabulary. More buckets gain nothing.
BUCKETS, LENGTHS = 2**14, (2, 3, 4)
WORD = regex.compile(r"(?V1)[\p{Bengali}&&[\p{L}\p{M}]]+")
JOINERS = regex.compile("[\u200c\u200d]")  # They change only how a word is drawn.
# The log-odds at which the score is half way. With the default weight, this gives hateful and
# harmless Bengali memes the mean scores in `rank` that English ones have.
HALF_WAY = 0.5


class BengaliHate(Fitted):
    """Gives `score` (1,), by how much a meme's Bengali words should raise its score in `rank`.

    It is exactly 0 for a text with no Bengali letters. It is never negative, so harmless Bengali
    words cannot hide hate in a picture or in another language.

    Attributes:
        model: A shipped probe, or a folder that `memefuse fit bengali-hate` wrote.
        weight: The score of words that are surely hateful.
    """

    shipped = Path(__file__).parent / "shipped"
    description_file = DESCRIPTION_FILE
    mark = FOLDER_MARK

    reads = ("text",)
    vectors = ("score",)
    remedy = (
        "Set the stage's `model` in a recipe to a shipped probe, or to a folder that "
        "`memefuse fit bengali-hate` wrote."
    )

    model: str = Field(default="bengali-ngrams", min_length=1)
    revision: None = None
    weight: float = Field(default=2.0, ge=0, allow_inf_nan=False)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        from scipy.special import expit

        read_checkpoint_json(self.folder / DESCRIPTION_FILE, Description, "a probe")
        with loading(self):
            arrays = load_file(self.folder / WEIGHTS_FILE)
            probe = {name: arrays[name].reshape(BUCKETS) for name in ("idf", "weight")}
            probe["bias"] = arrays["bias"].reshape(1)

        def score(inputs: Inputs) -> dict[str, list[float]]:
            # A few letters may be a watermark, or OCR's misreading of a drawing.
            evidence = min(1, sum(map(len, bengali_words(inputs["text"]))) / FEWEST_LETTERS)
            hate = evidence and expit(log_odds(probe, inputs["text"]) - HALF_WAY)
            return {"score": [self.weight * evidence * hate]}

        return one_by_one(score, batch_size=256)


def bengali_words(text: str) -> list[str]:
    return list(WORD.findall(JOINERS.sub("", text)))


def buckets_of(text: str) -> list[int]:
    """The distinct hashes of the n-grams within a text's Bengali words."""
    words = [f" {word} " for word in bengali_words(text)]
    ngrams = (w[at : at + n] for w in words for n in LENGTHS for at in range(len(w) - n + 1))
    return sorted({crc32(ngram.encode()) % BUCKETS for ngram in ngrams})


def log_odds(probe: Mapping[str, NDArray[Any]], text: str) -> float:
    """The probe on the text's TF-IDF vector, of length 1. The text must have a Bengali word."""
    idf = probe["idf"][buckets := buckets_of(text)].astype(float)
    return float(probe["weight"][buckets] @ idf / np.linalg.norm(idf) + probe["bias"][0])
