"""Vocabularies that leave out rare terms, since a saved one would give away names and numbers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.head import Arrays, unpack_json

FEWEST_GROUPS = 5
VOCABULARY = "vocabulary"  # The array of common terms.


def common_terms(
    texts: Sequence[str], groups: Integers, split: Callable[[str], Iterable[str]]
) -> list[str]:
    """The terms that `split` finds in enough groups of memes, the most widespread first."""
    # A very common text is not one group, but it still counts once.
    group_of = dict(zip((" ".join(t.lower().split()) for t in texts), groups.tolist(), strict=True))
    members = defaultdict(list)
    for text, group in group_of.items():
        members[group].append(text)
    counts: Counter[str] = Counter()
    for own in members.values():
        counts.update({term for text in own for term in split(text)})
    common = [term for term, count in counts.items() if count >= FEWEST_GROUPS]
    if not any(map(str.strip, common)):
        raise HeadError(
            f"the training texts are empty, or no word or part of one is in {FEWEST_GROUPS} "
            "groups of memes. Rarer ones are not learned, to keep names and numbers private. Add "
            "memes, or use a head on features."
        )
    return sorted(common, key=lambda term: (-counts[term], term))


def read_vocabulary(arrays: Arrays) -> list[str]:
    """A saved head's terms. Release 0.1.0 kept the rare ones too, under other names."""
    [name] = arrays.keys() & {VOCABULARY, "ngrams", "words"}
    return list(unpack_json(arrays[name]))
