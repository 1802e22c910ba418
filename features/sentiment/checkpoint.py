"""The checkpoint format of the sentiment models that `memefuse fit` trains."""

from pathlib import Path
from typing import Any, Literal

from memefuse.features.base import FOLDER_MARK
from memefuse.features.fitted import Description, Fitted

DESCRIPTION_FILE = "sentiment.json"


class FittedSentiment(Fitted):
    shipped = Path(__file__).parent / "shipped"
    description_file = DESCRIPTION_FILE
    mark = FOLDER_MARK

    vectors = ("logits",)


class ProbeDescription(Description):
    kind: Literal["probe"] = "probe"
    trained_on: dict[str, Any]  # The signature of the stage whose embedding it reads.
