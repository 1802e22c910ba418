"""Sorting pictures into families: of copies, and of those that share a template.

The search takes longer than training a head, so the cache remembers its result.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from memefuse.cache import digest_json, write_json
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.text import texts_agree
from memefuse.pipeline.matching.holding import find_held, holds
from memefuse.pipeline.matching.index import MOST_REFUSED, MOST_UNALIGNED, PatchIndex
from memefuse.pipeline.matching.sketches import Sketches
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.workers import progress_bar

VERSION = 3  # Raise it when the same pictures would give other families.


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
        names = {n: picture for picture, n in numbers.items()}
        index = PatchIndex(sketches, np.array(sorted(names), int))
        copies, templates = (_Partition(each, self.memes) for each in (self.copies, self.templates))
        # By a picture with parts, one that it holds, and one whose template it shows.
        held, shown = dict[int, int](), dict[int, int]()

        def link(own: int) -> None:
            refused = unrelated = 0

            def holder(other: int) -> int | None:
                if sketches.has_parts(own) == sketches.has_parts(other):
                    return None
                return own if sketches.has_parts(own) else other

            def is_open(other: int) -> bool:
                # A template may have hundreds of captions, and a copy comes before most of them.
                kind = copies if refused < MOST_REFUSED else templates
                return holder(other) not in held and not kind.are_joined(names[own], names[other])

            for other, pair in index.pairs(sketches, own, is_open):
                both, is_copy = (names[own], names[other]), refused < MOST_REFUSED
                is_copy = is_copy and pair.similarity() is not None
                is_copy = is_copy and holds(sketches, own, sketches, other, own, pair, mutual=True)
                refused = 0 if is_copy else refused + 1
                is_related = is_copy or templates.are_joined(*both) or pair.shares_template()
                if is_related and (larger := holder(other)) is not None:
                    (held if is_copy else shown).setdefault(larger, other if larger == own else own)
                elif is_related:
                    for kind in (copies, templates) if is_copy else (templates,):
                        kind.join(*both)
                if is_copy or (is_related and holder(other) is None):
                    unrelated = 0
                elif (unrelated := unrelated + 1) == MOST_UNALIGNED:
                    return

        def look_within(own: int) -> None:
            def is_open(other: int) -> bool:
                return not copies.are_joined(names[own], names[other])

            if found := next(find_held(index, sketches, own, is_open, mutual=False), None):
                held[own] = found[0]

        for picture in progress_bar("finding copies", len(new), "picture", iterable=new, delay=3):
            if (number := numbers.get(picture)) is not None:
                link(number)
                if sketches.has_parts(number) and number not in held:
                    look_within(number)
        # A picture and its copies join just one of the memes in them, and so cannot join two.
        links = [(own, other, [copies, templates]) for own, other in held.items()]
        links += [(own, other, [templates]) for own, other in shown.items()]
        chosen = {copies.find(names[each[0]]): each for each in reversed(links)}
        for own, other, kinds in chosen.values():
            for kind in kinds:
                kind.join(names[own], names[other])
        return [copies.names(), templates.names()]


class _Partition:
    """Disjoint sets, of which two that both hold `settled` members are never joined."""

    def __init__(self, names: Mapping[str, str], settled: Collection[str]) -> None:
        self._parents, self._settled = dict(names), settled

    def find(self, member: str) -> str:
        while member in self._parents:
            member = self._parents[member]
        return member

    def are_joined(self, a: str, b: str) -> bool:
        return self.find(a) == self.find(b)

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
