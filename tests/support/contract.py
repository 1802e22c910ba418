"""Made-up inputs for the tests of extractors."""

from memefuse.features import check_extractor as check_contract
from memefuse.features.contract import SIZES, TEXTS
from memefuse.features.contract import made_up_memes as inputs_for

from helpers import picture

__all__ = ["MEMES", "TEXTS", "check_contract", "inputs_for"]

MEMES = [
    {"image": picture(index, size), "text": text}
    for index, (size, text) in enumerate(zip(SIZES, TEXTS, strict=True))
]
