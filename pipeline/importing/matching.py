"""Finding the memes that an id in a file of regions stands for."""

from collections import defaultdict
from pathlib import PurePath

from memefuse.pipeline.data import Dataset


class Matcher:
    """Tries the meme's id, then its picture's name, then both without leading zeros."""

    def __init__(self, dataset: Dataset) -> None:
        self._tables: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(4)]
        by_id, by_name, by_id_number, by_name_number = self._tables
        for row, meme in enumerate(dataset.memes):
            by_id[meme.id].append(row)
            by_id_number[_number(meme.id)].append(row)
            if meme.image:
                for name in {meme.image.name, meme.image.stem}:
                    by_name[name].append(row)
                by_name_number[_number(meme.image.stem)].append(row)

    def rows(self, name: str) -> list[int]:
        forms = (name, PurePath(name).name, _number(name), _number(name))
        found = (table.get(form) for table, form in zip(self._tables, forms, strict=True))
        return next(filter(None, found), [])


def _number(name: str) -> str:
    """Copies of Hateful Memes have 8291 in one place and 08291 in another."""
    return (name.lstrip("0") or "0") if name.isdecimal() else name
