"""What came of computing some rows, and where the time went."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

# Inputs are read ahead, beside the model, so "read" is only the time that it waited for them.
STEPS = ("load", "read", "infer", "write")


@dataclass
class Work:
    failures: dict[str, str] = field(default_factory=dict)  # Why each such key got no row.
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STEPS, 0.0))
    out_of_reach: list[str] = field(default_factory=list)  # The reasons that a file would not open.
    notes: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[step] += time.perf_counter() - start

    def add(self, other: "Work") -> None:
        self.failures |= other.failures
        self.out_of_reach += other.out_of_reach
        self.notes += other.notes
        for step, seconds in other.seconds.items():
            self.seconds[step] += seconds
