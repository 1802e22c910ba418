"""Where each row of a stage lies, as its shards say."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from memefuse.cache.shard import read_contents

ROW_BITS = 32  # A place is one integer: a shard's number, and below it the row within that shard.


class Index:
    def __init__(self) -> None:
        self.shards: list[Path] = []
        self.failures: dict[str, str] = {}
        # By column and key. Columns that have always come together share one dictionary.
        self.places: dict[str, dict[str, int]] = {}

    def add(self, path: Path) -> None:
        """Take in a shard that is newer than the others."""
        contents, first = read_contents(path), len(self.shards) << ROW_BITS
        self.shards.append(path)
        self.failures.update(contents.failures)
        sharing = defaultdict(list)
        for column in contents.columns:
            sharing[id(self.places.get(column))].append(column)
        for columns in sharing.values():
            places = self.places.get(columns[0], {})
            if sum(other is places for other in self.places.values()) > len(columns):
                places = dict(places)  # Other columns share it, and this shard lacks them.
            self.places |= dict.fromkeys(columns, places)
            # The oldest copy wins, so a row's value never changes once it has been read.
            keep_oldest = places.setdefault
            for place, key in enumerate(contents.keys, first):
                keep_oldest(key, place)

    def of(self, columns: Collection[str]) -> list[dict[str, int]]:
        """These columns' places, each dictionary once."""
        found = [self.places.get(column, {}) for column in columns]
        return list({id(places): places for places in found}.values())
