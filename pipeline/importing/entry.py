"""`Entry`, which every reader of region features yields, and the checks that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from memefuse.features.regions import Regions

MAX_BYTES = 64 * 2**20  # Of one picture's line, file or record. 100 regions take about 1 MB.
TOO_LARGE = f"it is larger than {MAX_BYTES // 2**20} MB"
UNKNOWN = -1  # For a class or a score that the file does not give.


@dataclass(frozen=True)
class Entry:
    """One picture's regions in a file. They are decoded only if the dataset has the picture."""

    id: str | None  # None if the entry is too damaged to tell.
    place: str
    read: Callable[[], Regions]  # Raises ValueError if it is damaged.


def damaged(place: str, reason: str) -> Entry:
    """An entry with no id that fails to read, so it is reported whatever the dataset holds."""

    def read() -> Regions:
        raise ValueError(reason)

    return Entry(None, place, read)


def whole_number(name: str, value: Any) -> int:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = -1.0
    if not (0 <= number < 2**31 and number.is_integer()):
        raise ValueError(f"its {name} is not a whole number")
    return int(number)


def checked(regions: Regions) -> Regions:
    if not all(np.isfinite(x).all() for x in (regions.features, regions.boxes, regions.scores)):
        raise ValueError("it holds values that are not finite")
    if min(regions.size) < 1 or (len(regions.boxes) and not regions.features.size):
        raise ValueError("its picture or its features have no size")
    return regions
