"""Reading a moderation policy, a text file of rules, into the settings of the `rank` stage."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from memefuse.features.formulas import Ranking
from memefuse.pipeline.data.tables import decode_text
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Feature, Recipe
from memefuse.pipeline.stages.allowances import clauses_of, forbids, heading_allows

log = logging.getLogger(__name__)

RANK = Feature("rank", "score")
LARGEST_FILE, MOST_RULES = 100_000, 200
LONGEST_RULE = 40  # Words. SigLIP reads 64 tokens.
_HEADING = re.compile(r"#+(?![#\d])")
_BULLET = re.compile(r"^\s*([-*+•\u2013]|\(?\d{1,3}[.)]|#\d+[.:]?)\s+")
_NO_END = "".join(rf"(?<!\b{word}\.)" for word in ("[A-Za-z]", "vs", "Mr", "Mrs", "Ms", "Dr", "St"))
_SENTENCE_END = re.compile(rf"(?<=[.!?।]){_NO_END}\s+(?![a-z\s])")
_ADVICE = "Give a plain text file with a rule on each line."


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
