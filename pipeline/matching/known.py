"""Naming the judged memes that new ones are copies of."""

from collections.abc import Sequence

from memefuse.pipeline.matching.matcher import Match, Matcher, SketchedMemes


class KnownMemes:
    """Some memes with their labels, indexed once for any number of searches."""

    def __init__(self, known: SketchedMemes, labels: Sequence[object]) -> None:
        self._known, self._labels = known, labels
        self._matcher = Matcher(known, range(len(labels)))
        self._firsts: dict[int, int] = {}  # By row, its first repost.

    def match(self, new: SketchedMemes) -> dict[int, list[Match]]:
        """For each new row that is a copy of a known meme, its match with the first such repost.

        Reposts with other labels than the closest one's are passed over. A meme that holds several,
        or whose picture was judged in several ways, has a match for each label. So a harmless one
        cannot hide a hateful one.
        """
        return new.match_each(range(len(new.memes)), lambda row: self._match(new, row))

    def _match(self, new: SketchedMemes, row: int) -> list[Match]:
        labels, find, found = self._labels, self._matcher.find, list[Match]()

        def is_new(other: int) -> bool:
            return all(labels[other] != labels[n] for n, _ in found)

        def add(closest: Match, mutual: bool) -> None:
            first = self._first_repost(closest[0])
            others = find(new, row, first.__eq__, mutual) if first != closest[0] else iter(())
            found.append(next(others, closest))

        if match := next(find(new, row), None):
            closest, similarity = match
            for twin in filter(is_new, self._matcher.twins(closest, new.texts[row])):
                add((twin, similarity), mutual=True)
        if new.has_parts(row) and not (found and self._known.has_parts(found[0][0])):
            for held in find(new, row, is_new, mutual=False):
                add(held, mutual=False)
        return found

    def _first_repost(self, row: int) -> int:
        # Grouping all known memes would cost far more than following the few that are met.
        path, labels = [row], self._labels

        def is_earlier(other: int) -> bool:
            return other < path[-1] and labels[other] == labels[row]

        while path[-1] not in self._firsts and (
            step := next(self._matcher.find(self._known, path[-1], is_earlier), None)
        ):
            path.append(step[0])
        self._firsts.update(dict.fromkeys(path, self._firsts.get(path[-1], path[-1])))
        return self._firsts[row]
