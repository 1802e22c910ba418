"""Reading a moderation policy, a text file of rules, into the settings of the `rank` stage.

A sentence allows only if it has a verdict that does, and nothing negates that verdict.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import regex

from memefuse.features.formulas import Ranking
from memefuse.pipeline.data.tables import decode_text
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Feature, Recipe

log = logging.getLogger(__name__)

RANK = Feature("rank", "score")
LARGEST_FILE, MOST_RULES = 100_000, 200
LONGEST_RULE = 40  # Words. SigLIP reads 64 tokens.
_HEADING = re.compile(r"#+(?![#\d])")
_BULLET = re.compile(r"^\s*([-*+•\u2013]|\(?\d{1,3}[.)]|#\d+[.:]?)\s+")
_NO_END = "".join(rf"(?<!\b{word}\.)" for word in ("[A-Za-z]", "vs", "Mr", "Mrs", "Ms", "Dr", "St"))
_SENTENCE_END = re.compile(rf"(?<=[.!?।]){_NO_END}\s+(?![a-z\s])")
_ADVICE = "Give a plain text file with a rule on each line."

_PERMITTED = r"allowed|permitted|permissible|exempt(?:ed)?|tolerated"
_GOOD = rf"(?:{_PERMITTED}|fine|ok(?:ay)?|al(?:l )?right|acceptable|welcomed?|encouraged)"
_BAD = r"(?:banned|forbidden|prohibited|disallowed|removed|deleted|flagged|hidden|unacceptable)"
_BAN = r"(?:ban|forbid|prohibit|remove|delete|flag|penali[sz]e|take down)"
_ADVERBS = r"(?: (?:(?!rarely|hardly)\w+ly|always|still|also|all|both))*"
_IS = rf"(?:\b(?:is|are|remains?)|'s|'re){_ADVERBS}"
_BE = rf"(?:{_IS}|\b(?:(?:should|will|must|may|can) )?be)"
_NOT = r"(?:\b(?:not|never|no longer|cannot)\b|n't\b|\b(?:is|are|do|does|wo|ca)nt\b)"
_WHO = r"(?:you|users?|members?|people|anyone|posts?|memes?)"
_POST = r"(?:post|share|use|quote|joke|mock|discuss|critici[sz]e|show|make|mention|talk|swear)"
_OFFENCE = r"(?:hate(?:ful| speech)?|harassment|a violation|a problem|against (?:the|our) \w+)"
_IF = r"(?:if|when|as long as|so long as|provided|even|whether|because)\b"


class Policy(NamedTuple):
    rules: list[str]  # What to find.
    allowed: list[str]


def with_policy(recipe: Recipe, policy: Policy | None) -> Recipe:
    """The recipe with the policy in its `rank` stage. One that only allows keeps the prompts."""
    if policy is None:
        return recipe
    stage = recipe.stage_of(RANK.stage, Ranking, asker="--policy")
    extractor = stage.extractor.model_copy(update={n: v for n, v in policy._asdict().items() if v})
    stages = {**recipe.stages, RANK.stage: replace(stage, extractor=extractor)}
    return replace(recipe, stages=stages)


def read_policy(policy: str | Path | None) -> Policy | None:
    """What a policy file forbids and allows, without its headings, bullets and repeats."""
    if policy is None:
        return None
    path = expand(policy)
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"--policy {path}: {error.strerror}. {_ADVICE}") from error
    if len(data) > LARGEST_FILE:
        raise InputError(f"--policy {path} has over {LARGEST_FILE:,} bytes. {_ADVICE}")
    if data.startswith((b"PK\3\4", b"%PDF", b"{\\rtf", b"\xd0\xcf")):
        raise InputError(f"--policy {path} is a word processor's file, or a PDF. {_ADVICE}")
    lines: dict[tuple[str, bool], int] = {}
    for number, sentence, allows_by_default in _sentences(decode_text(path, data)):
        for clause in clauses_of(sentence, allows_by_default):
            lines.setdefault(clause, number)
    if not 0 < len(lines) <= MOST_RULES:
        raise InputError(f"--policy {path} has {len(lines)} rules. Give from 1 to {MOST_RULES}.")
    for (rule, _), number in lines.items():
        if len(rule.split()) > LONGEST_RULE:
            log.warning(
                "%s, line %d: only about %d words of a rule are read", path, number, LONGEST_RULE
            )
    found = Policy(*([rule for rule, own in lines if own == allows] for allows in (False, True)))
    for what, rules in {"its rules are": found.rules, "it allows": found.allowed}.items():
        if rules:
            log.info("%s: %s %s", path, what, listing(map(repr, rules)))
    return found


def _sentences(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each sentence, with its line's number and whether it stands in a list of allowed things."""
    lines = [*map(normalise_text, text.splitlines()), ""]
    sections: list[tuple[int, bool]] = [(0, False)]  # The open headings' depths and verdicts.
    listed: bool | None = None  # The verdict of a line that introduces a list.
    previous = ""
    for number, (line, following) in enumerate(pairwise(lines), 1):
        verdict, is_item = heading_allows(line), bool(_BULLET.match(line))
        marks = _HEADING.match(line)
        if depth := len(marks[0]) if marks else int(following.startswith("===")):
            sections = [each for each in sections if each[0] < depth]
            # A subheading such as "Humour" stays within its section.
            inherited = sections[-1][1] and not forbids(line)
            sections.append((depth, inherited if verdict is None else verdict))
            listed = None
        elif verdict is not None and not is_item:
            listed = verdict
        elif line:
            if _BULLET.match(previous) and not is_item:
                listed = None
            if line.rstrip("*").endswith(":") and forbids(line):
                listed = False
            allows = sections[-1][1] if listed is None else listed
            for sentence in _SENTENCE_END.split(_BULLET.sub("", line)):
                if any(map(str.isalpha, sentence)):
                    yield number, " ".join(sentence.split()), allows
            if listed and not (is_item or following):  # A list with no bullets ends at a gap.
                listed = None
        previous = "" if verdict is not None else line or previous


def _pattern(*choices: str) -> regex.Pattern[str]:
    return regex.compile("|".join(f"(?:{choice})" for choice in choices), regex.IGNORECASE)


# A verdict that allows. It is cut out of its clause, which leaves the thing that is allowed.
_VERDICT = _pattern(
    rf"(?:\b(?:is|are|will|should|must|wo) ?)?{_NOT}(?: be| get)? {_BAD}\b",
    rf"(?:^it ?)?(?:{_IS}|\bdo(?:es)?) ?{_NOT}(?: considered| count as)? {_OFFENCE}(?:\W*$| to\b)",
    rf"\bdo(?:es)? ?{_NOT} (?:violate|break|breach)\b.*",
    rf"^(?:this|these|the) (?:rules?|policy) do(?:es)? ?{_NOT} (?:apply to|cover)\b",
    rf"^(?:please |we |moderators )?(?:do|will|wo|should|must)? ?{_NOT} {_BAN}\b",
    rf"^(?:it ?{_IS} )?(?:{_GOOD}|exceptions?)(?: content)?(?: ?:| to\b| -)",
    r"^(?:please |we (?:do |also )?)?(?:allow|permit|exempt)\b:?",
    r"^we (?:welcome|accept|encourage)\b",
    rf"^{_WHO} (?:(?:may|can){_ADVERBS}(?= {_POST}\b)|{_IS} (?:free|{_GOOD}) to\b)|^feel free to\b",
    rf"{_BE} {_GOOD}(?: and {_GOOD})?(?: here| too| to post| (?:by|with) us)?(?![\w-])",
    rf"(?:[:=-] ?{_GOOD}|\b(?:{_PERMITTED})|(?<=^\w+thing )goes)\W*$",
    r"\b(?:can|may) (?:stay(?: up)?|be (?:posted|shared|kept))\b",
    r"(?<!\w)(?:অনুমোদিত|গ্রহণযোগ্য|অনুমতি আছে|করা যাবে|চলবে)(?!\w)",
)
_NEGATING = _pattern(
    rf"{_NOT}|\b(?:no|none|nobody|nothing|neither|nor|zero|rarely|hardly)\b(?!-)",
    rf"^(?:please |we )?{_BAN}\b|{_BE} {_BAD}\b",
    r"(?<!\w)(?:না|নয়|নেই|নিষিদ্ধ)(?!\w)",
)
_RELATIVE = _pattern(r"\b(?:that|which|who|where)\b.*")
_CONDITION = _pattern(rf"\b{_IF}.*")
_SAYING = _pattern(
    r"\b(?:say|claim|suggest|assert|pretend)(?:s|ing)?\b|\b(?:impl(?:y|ies)|argu(?:e|es|ing))\b",
    r"\b(?:implying|stating|calls? for|calling for)\b",
)
# Where a sentence turns from one thing to another. A comma in a list of forbidden things does not.
_TURN = _pattern(
    r" ?; ?|,? \(?(except(?: for)?|unless)\b",
    r",? (?:but|however|though|although|whereas|while)\b,?",
    rf"(?<=\b(?:{_GOOD}|{_BAD}))(?:,? and|,) (?!{_IF})(?=\w.{{0,200}} (?:is|are)(?:n't)?\b)",
    rf"(?<=^no [^,]{{1,200}}), (?!{_IF}|.{{0,200}}\b(?:or|and|nor)\b)"
    rf"(?=[^,]{{1,200}}{_IS} {_GOOD})",
)
# An exception that stands before its verdict, as in "Jokes, except cruel ones, are allowed".
_ASIDE = _pattern(
    r"^([^,]{1,200}?)(?:,? except|(?<=thing) but) ([^,]{1,200}?),? ((?:is|are) \w+)\W*$"
)
_EVERYTHING = _pattern(r"^(?:\w+thing(?: else)?|all(?: other)?(?: memes| posts)?|none)?$")
_OPENING = _pattern(r"^[^\p{L}\p{N}]*(?:(?:but|however|also|and|note that|of course)\b,? ?)?")
_ALLOWING_HEADING = _pattern(
    rf"^(?:what(?: \w+)? |what's |things we |we )?(?:{_GOOD}|allow|permit)"
    r"(?: content| here| memes)?$",
    r"^(?:exceptions?|exemptions?|allow ?list)(?: to (?:the|these|our) \w+)?$",
    rf"^(?:what )?(?:we )?(?:do|will) ?{_NOT} {_BAN}$",
    rf"^(?:the following|these)(?: \w+){{0,4}} {_IS} {_GOOD}$|^we allow the following$",
    rf"^{_WHO} (?:may|can)(?: post| share)?$",
)
_FORBIDDING_HEADING = _pattern(rf"^(?:{_NOT} {_GOOD}|{_BAD}|{_BAN}|rules)(?: content| here)?$")


def heading_allows(line: str) -> bool | None:
    """True for a heading such as "Exceptions", False for "Not allowed", and otherwise None."""
    words = regex.sub(r"^\P{L}+|(?<=\p{L})\P{L}+$", "", line.replace("\u2019", "'"))
    if _ALLOWING_HEADING.search(words):
        return True
    return False if _FORBIDDING_HEADING.search(words) else None


def forbids(text: str) -> bool:
    return bool(_NEGATING.search(_CONDITION.sub("", _RELATIVE.sub("", text))))


def clauses_of(sentence: str, allows_by_default: bool) -> Iterator[tuple[str, bool]]:
    """Each thing that a sentence names, and whether it is allowed.

    A sentence that allows nothing is given whole. One that turns, as in "No slurs, unless they are
    quoted", gives both of its sides.
    """
    first, *rest = _TURN.split(_ASIDE.sub(r"\1 \3 except \2", sentence.replace("\u2019", "'")))
    found = [_read(first, allows_by_default)]
    for exception, clause in zip(rest[::2], rest[1::2], strict=True):
        found.append(_read(clause, found[-1][1] != bool(exception)))
    if not any(allowed for _, allowed in found):
        yield sentence, False
        return
    yield from (pair for pair in found if not _EVERYTHING.search(pair[0]))


def _read(clause: str, allows_by_default: bool) -> tuple[str, bool]:
    clause = _OPENING.sub("", clause.replace("*", "")).strip(" ()")
    if not (verdict := _VERDICT.search(clause)):
        return clause, allows_by_default and not forbids(clause)
    before, after = clause[: verdict.start()], clause[verdict.end() :]
    # With its own "is", a verdict is not negated by a word in "Jokes that do not name anyone".
    is_negated = forbids(before) if regex.match(_IS, verdict[0]) else _NEGATING.search(before)
    if is_negated or forbids(after):
        return clause, False
    if _is_reported(before, verdict[0]):
        return clause, allows_by_default
    return " ".join(f"{before} {after}".split()).strip(" .,:!।"), True


def _is_reported(before: str, verdict: str) -> bool:
    """Whether the verdict is a meme's and not the policy's, as in "Saying that theft is fine"."""
    if regex.search(r"\b(?:that|which|who) $", before):
        return True
    said = _SAYING.search(before)
    what = before[said.end() :] if said else ""
    return bool(what.strip()) and not regex.search(_BE, what)
