"""Reading a moderation policy, a text file of rules, into the settings of the `rank` stage."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from memefuse.features.ranking import Ranking
from memefuse.pipeline.data.tables import decode_text
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Feature, Recipe

log = logging.getLogger(__name__)

RANK = Feature("rank", "score")
LARGEST_FILE, MOST_RULES = 100_000, 200
LONGEST_RULE = 40  # Words. SigLIP reads 64 tokens.
_HEADING = re.compile(r"(?m)^[ \t]*#(?!\d).*|^.*(?=\n===)")  # Markdown's two kinds.
_BULLET = re.compile(r"^\s*([-*+•\u2013]|\(?\d{1,3}[.)]|#\d+[.:]?)\s+")
_NO_END = "".join(rf"(?<!\b{word}\.)" for word in ("[A-Za-z]", "vs", "Mr", "Mrs", "Ms", "Dr", "St"))
_SENTENCE_END = re.compile(rf"(?<=[.!?।]){_NO_END}\s+(?![a-z\s])")
_ADVICE = "Give a plain text file with a rule on each line."


def with_rules(recipe: Recipe, rules: list[str]) -> Recipe:
    """The recipe with these rules in its `rank` stage. Unchanged if there are none."""
    if not rules:
        return recipe
    stage = recipe.stage_of(RANK.stage, Ranking, asker="--policy")
    extractor = stage.extractor.model_copy(update={"rules": rules})
    stages = {**recipe.stages, RANK.stage: replace(stage, extractor=extractor)}
    return replace(recipe, stages=stages)


def read_rules(policy: str | Path | None) -> list[str]:
    """A policy file's sentences, without headings, bullets and repeats."""
    if policy is None:
        return []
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
    rules: dict[str, int] = {}
    text = _HEADING.sub("", "\n".join(map(normalise_text, decode_text(path, data).splitlines())))
    for number, line in enumerate(text.splitlines(), 1):
        for sentence in _SENTENCE_END.split(_BULLET.sub("", line)):
            if any(map(str.isalpha, sentence)):
                rules.setdefault(" ".join(sentence.split()), number)
    if not 0 < len(rules) <= MOST_RULES:
        raise InputError(f"--policy {path} has {len(rules)} rules. Give from 1 to {MOST_RULES}.")
    for rule, number in rules.items():
        if len(rule.split()) > LONGEST_RULE:
            log.warning(
                "%s, line %d: only about %d words of a rule are read", path, number, LONGEST_RULE
            )
    log.info("%s: its rules are %s", path, listing(map(repr, rules)))
    return [*rules]
