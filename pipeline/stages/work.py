"""Row counts, failures and timings of one stage."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

Item = TypeVar("Item")

# Reading and writing overlap with inference, so their time is only how long the model waited.
STEPS = ("load", "read", "infer", "write")


@dataclass
class Work:
    computed: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # By key, why it got no row.
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STEPS, 0.0))
    open_errors: list[str] = field(default_factory=list)  # Errors from files that would not open.
    notes: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        """Add the block's time to a step, less what nested steps add meanwhile."""
        start = time.perf_counter() - sum(self.seconds.values())
        yield
        self.seconds[step] += time.perf_counter() - sum(self.seconds.values()) - start

    def timed(self, step: str, items: Iterator[Item]) -> Iterator[Item]:
        """Count the time that it takes to get each item."""
        while True:
            with self.timing(step):
                item = next(items, None)
            if item is None:
                return
            yield item

    def add(self, other: "Work") -> None:
        self.failures |= other.failures
        self.open_errors += other.open_errors
        self.notes += other.notes
        for step, seconds in other.seconds.items():
            self.seconds[step] += seconds
