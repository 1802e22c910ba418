"""Sorting pictures into families: of copies, and of those that share a template.

The search takes longer than training a head, so the cache remembers its result.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from memefuse.cache import digest_json, write_json
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.text import texts_agree
from memefuse.pipeline.matching.index import MOST_REFUSED, MOST_UNALIGNED, PatchIndex
from memefuse.pipeline.matching.sketches import Sketches
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.workers import progress_bar

VERSION = 2  # Raise it when the same pictures would give other families.


class Kin(NamedTuple):
    """A meme's families, by which its edited copies and the memes of its template are found."""

    copies: str | None  # Its picture's families. None if it has no picture.
    template: str | None
    # None for OCR's text, which for a mirrored picture or a screenshot would hide a copy.
    text: str | None

    def is_copy_of(self, other: "Kin") -> bool:
        """Whether `memefuse copies` would match the two pictures, or one through another."""
        is_same_picture = self.copies is not None and self.copies == other.copies
        return is_same_picture and texts_agree(self.text, other.text)


@dataclass(frozen=True)
class Families:
    """The families of some pictures. Each is named after the digest of one of its pictures."""

    # A meme with each picture, or None if only the cache may still have its sketch.
    memes: Mapping[str, Meme | None] = field(default_factory=dict)
    # Each picture's family, where that is not named after it. Copies share a template too.
    copies: Mapping[str, str] = field(default_factory=dict)
    templates: Mapping[str, str] = field(default_factory=dict)
    is_complete: bool = True  # False if the cache lacked a sketch that no meme could give.

    def kin_of(self, picture: str | None, text: str | None) -> Kin:
        """The kin of a meme with this picture's digest, and this text that is not OCR's."""
        if picture is None:
            return Kin(None, None, text)
        return Kin(self.copies.get(picture, picture), self.templates.get(picture, picture), text)

    def plus(
        self, memes: Iterable[tuple[str | None, Meme]], options: Options, folder: Path
    ) -> "Families":
        """The families with further memes, each given after its picture's digest.

        These never join two earlier families, so test memes cannot affect the training groups.
        The cache remembers the files' digests under `folder`.
        """
        given: dict[str, Meme] = {}
        for picture, meme in memes:  # In this order, a container is read from front to back.
            if picture:
                given.setdefault(picture, meme)
        new, known = sorted(given.keys() - self.memes.keys()), {**self.memes, **given}
        if not new:
            return Families(known, self.copies, self.templates)
        key = digest_json([VERSION, sorted(self.memes), self.copies, self.templates, new])
        memo = cache_root(options.cache) / "memo" / f"families-{key}.json"
        with suppress(OSError, ValueError, TypeError):
            copies, templates = map(dict, json.loads(memo.read_bytes()))
            return Families(known, copies, templates)

        at_hand = {picture: meme for picture, meme in known.items() if meme}
        absent = sorted(known.keys() - at_hand.keys())
        sketches = Sketches([*at_hand.values()], options, folder, absent)
        copies, templates = self._search(sketches, [*at_hand, *absent], new)
        if sketches.is_complete and not sketches.lacking:
            with suppress(OSError):  # A read-only cache.
                write_json(memo, [copies, templates], indent=None)
        return Families(known, copies, templates, is_complete=not sketches.lacking)

    def _search(self, sketches: Sketches, rows: list[str], new: list[str]) -> list[dict[str, str]]:
        """`copies` and `templates` with the `new` pictures. `rows` has each sketch row's digest."""
        numbers = {own: n for own, n in zip(rows, sketches.numbers.tolist(), strict=True) if n >= 0}
        names, index = {n: picture for picture, n in numbers.items()}, PatchIndex(sketches)
        copies, templates = (_Partition(each, self.memes) for each in (self.copies, self.templates))

        def link(own: str) -> None:
            refused = unrelated = 0

            def is_open(other: int) -> bool:
                # A template may have hundreds of captions, and a copy comes before most of them.
                kind = copies if refused < MOST_REFUSED else templates
                return kind.find(names[other]) != kind.find(own)

            for other, pair in index.pairs(numbers[own], is_open):
                is_copy = refused < MOST_REFUSED and pair.similarity() is not None
                refused = 0 if is_copy else refused + 1
                if is_copy:
                    copies.join(own, names[other])
                is_known = templates.find(names[other]) == templates.find(own)
                if is_copy or is_known or pair.shares_template():
                    templates.join(own, names[other])
                    unrelated = 0
                elif (unrelated := unrelated + 1) == MOST_UNALIGNED:
                    return

        for picture in progress_bar("finding copies", len(new), "picture", iterable=new, delay=3):
            if picture in numbers and sketches.used[numbers[picture]].any():
                link(picture)
        return [copies.names(), templates.names()]


class _Partition:
    """Disjoint sets, of which two that both hold `settled` members are never joined."""

    def __init__(self, names: Mapping[str, str], settled: Collection[str]) -> None:
        self._parents, self._settled = dict(names), settled

    def find(self, member: str) -> str:
        while member in self._parents:
            member = self._parents[member]
        return member

    def join(self, a: str, b: str) -> None:
        first, last = sorted(map(self.find, (a, b)), key=lambda n: (n not in self._settled, n))
        if first != last and last not in self._settled:
            self._parents[last] = first

    def names(self) -> dict[str, str]:
        return {member: self.find(member) for member in self._parents}


def find_families(
    memes: Sequence[tuple[str | None, Meme]], test: str | None, options: Options, folder: Path
) -> Families:
    """The families of memes, each after its picture's digest. The split `test` is added last."""
    families = Families()
    for is_test in (False, True):
        part = ((picture, meme) for picture, meme in memes if (meme.split == test) == is_test)
        families = families.plus(part, options, folder)
    return families
