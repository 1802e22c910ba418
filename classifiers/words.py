"""Words in any script, and vocabularies of them that give away no name or number."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise

import regex

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.state import Arrays, unpack_json

FEWEST_GROUPS = 5
VOCABULARY = "vocabulary"  # The array of common terms.
# Python's own \w leaves out marks, and so breaks a Bengali word at every vowel sign. The two
# joiners and an apostrophe count only inside a word.
_WORD = regex.compile(
    r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['\u2019\u200c\u200d]+[\p{L}\p{M}\p{N}]+)*"
)


def split_words(text: str) -> list[str]:
    """The text's words, in lower case and without punctuation."""
    return list(_WORD.findall(text.lower().replace("\u2019", "'")))


def distinct_words(text: str) -> list[str]:
    """The text's words as they are first written, once each whatever their case."""
    first: dict[str, str] = {}
    for word in _WORD.findall(text):
        first.setdefault(word.lower(), word)
    return [*first.values()]


def cut_at(text: str, words: Collection[str]) -> list[str]:
    """The text in pieces, of which every second one is one of the words, in any case."""
    wanted = {word.lower() for word in words}
    edges = [
        end for found in _WORD.finditer(text) if found[0].lower() in wanted for end in found.span()
    ]
    return [text[start:end] for start, end in pairwise([0, *edges, len(text)])]


def without_word(text: str, word: str) -> str:
    """The text on one line, with every occurrence of the word left out."""
    return " ".join("".join(cut_at(text, [word])[::2]).split())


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
