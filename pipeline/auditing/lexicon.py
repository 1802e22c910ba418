"""The audit's identity terms and harmless templates, and finding the groups a text mentions."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from memefuse.classifiers.words import split_words
from memefuse.pipeline.data.text import normalise, normalise_text, script_of
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import split_names

ENGLISH, BENGALI = "english", "bengali"
LANGUAGE_OF_SCRIPT = {"Latin": ENGLISH, "Bengali": BENGALI}
ADDED = "added"  # The kind of a user's own group.
LONGEST_NAME = 40  # Characters. A longer name would not fit on the drawn picture.

_ENGLISH_ENDINGS = ("", "s", "'s")
# Number and case, each with or without a particle of emphasis.
_BENGALI_ENDINGS = tuple(
    normalise_text(ending + particle)
    for ending in ("", "রা", "েরা", "দের", "দেরকে", "র", "ের", "কে", "ে", "য়", "টা", "টি", "গুলো")
    for particle in ("", "ও", "ই")
)

Phrase = tuple[str, ...]


@dataclass(frozen=True)
class Group:
    """A group of people, with the words that refer to it."""

    kind: str
    words: tuple[str, ...]  # The first is its name in results.

    @property
    def name(self) -> str:
        return self.words[0]

    def name_in(self, language: str) -> str | None:
        """The name that fills this language's templates: the group's first word in its script."""
        return next((w for w in self.words if _language_of(w) == language), None)


@dataclass(frozen=True)
class Lexicon:
    templates: Mapping[str, Sequence[str]]  # By language, as are the controls.
    controls: Mapping[str, Sequence[str]]
    groups: Sequence[Group]

    def mentioned(self, text: str) -> set[str]:
        """The names of the groups that a text mentions, in whole words."""
        words, (phrases, lengths) = _words(text), self._phrases
        spans = (words[start : start + n] for n in lengths for start in range(len(words)))
        return {name for span in spans for name in phrases.get(span, ())}

    @cached_property
    def _phrases(self) -> tuple[dict[Phrase, set[str]], set[int]]:
        phrases = defaultdict(set)
        for group in self.groups:
            for phrase in _inflect(group):
                phrases[phrase].add(group.name)
        return phrases, set(map(len, phrases))


def read_lexicon(added: Sequence[str] = ()) -> Lexicon:
    """The built-in lexicon with the `added` groups, each a name and other words, with commas.

    If the name is already known, its group gains those words.
    """
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    groups = {
        _words(words[0]): Group(kind, tuple(words))
        for kind, entries in data["groups"].items()
        for words in entries
    }
    for group in map(_parse_group, [added] if isinstance(added, str) else added):
        if known := groups.get(key := _words(group.name)):
            group = replace(known, words=known.words + group.words)
        groups[key] = group
    return Lexicon(data["templates"], data["controls"], list(groups.values()))


def fill(template: str, name: str) -> str:
    sentence = template.replace("{}", name)
    return normalise_text(sentence[0].upper() + sentence[1:])


def _parse_group(given: str) -> Group:
    words = tuple(" ".join(normalise_text(w).split()) for w in split_names(given) if _words(w))
    if not (words and _language_of(words[0])):
        raise InputError(
            f"--add-group {given[:80]!r}: start with a plural name in Latin or Bengali letters, "
            'as in --add-group "Roma people,Romani".'
        )
    if len(longest := max(words, key=len)) > LONGEST_NAME:
        raise InputError(
            f"--add-group: {longest[:80]!r} has over {LONGEST_NAME} characters. Shorten it."
        )
    return Group(ADDED, words)


def _inflect(group: Group) -> Iterator[Phrase]:
    for word in group.words:
        *first, last = _words(word)
        is_bengali = _language_of(last) == BENGALI
        # Only a name is known to be a plural: "whites" must not give "white".
        stems = {last, last.removesuffix("s") if word == group.name else last}
        if is_bengali and group.kind == ADDED:
            stems.add(last.removesuffix("েরা").removesuffix("রা"))
        for ending in _BENGALI_ENDINGS if is_bengali else _ENGLISH_ENDINGS:
            yield from ((*first, stem + ending) for stem in stems)


def _words(text: str) -> Phrase:
    return tuple(split_words(normalise("NFKC", normalise_text(text))))


def _language_of(word: str) -> str | None:
    return LANGUAGE_OF_SCRIPT.get(script_of(word))
