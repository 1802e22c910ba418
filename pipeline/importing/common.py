"""What every import does: lock its name, find the memes that its rows name, and list the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

from memefuse.cache import StageStore
from memefuse.cache.files import lock
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.options import cache_root
from memefuse.pipeline.paths import require_folder

MATCH_BY = ("id", "image")


@contextmanager
def locked_cache(cache: str | Path | None, name: str) -> Iterator[Path]:
    """The cache folder, in which no other import can write to `name` meanwhile."""
    require_folder(root := cache_root(cache), "--cache", writable=True)
    with lock(root, f"import:{name}"):
        yield root


class MemeIndex:
    """Finds memes `by` their "id", by their "image" file's name, or else by both."""

    def __init__(self, dataset: Dataset, by: str | None) -> None:
        self._exact: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._loose: dict[tuple[str, str], list[int]] = defaultdict(list)
        for position, meme in enumerate(dataset.memes):
            for kind, name in _names(meme):
                if by in (kind, None):
                    self._exact[kind, name].append(position)
                    self._loose[kind, _strip_leading_zeros(name)].append(position)

    def find(self, name: str) -> list[int]:
        """The positions of the memes that match.

        Ids take no precedence over pictures: where their numbers differ, that would be a guess.
        """
        loose = _strip_leading_zeros(PurePath(name).name)
        return [
            position
            for kind in MATCH_BY
            for position in self._exact.get((kind, name)) or self._loose.get((kind, loose), [])
        ]


def find_missing(
    dataset: Dataset, keys: Sequence[object], store: StageStore, column: str
) -> list[str]:
    """The ids of the memes that have no row in `store`. Those whose key is no string have none."""
    valid = {key for key in keys if isinstance(key, str)}
    stored = valid.difference(store.missing(valid, [column]))
    return [meme.id for meme, key in zip(dataset.memes, keys, strict=True) if key not in stored]


def _names(meme: Meme) -> Iterator[tuple[str, str]]:
    yield "id", meme.id
    if picture := meme.image:  # A packed picture's name may have folders in it, or be empty.
        for name in {picture.name, PurePath(picture.name).name, picture.stem} - {""}:
            yield "image", name


def _strip_leading_zeros(name: str) -> str:
    """Drop a number's leading zeros. Copies of Hateful Memes have both 8291 and 08291."""
    digits = name.removesuffix(".0")  # As pandas writes ids from a column that has a gap.
    return (digits.lstrip("0") or "0") if digits.isdecimal() else name
