"""The question that a review page asks. Labels that answer different questions are never mixed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from memefuse.cache import digest_json
from memefuse.pipeline.data.dataset import Dataset
from memefuse.pipeline.data.decisions import KEY, QUESTION, RULES
from memefuse.pipeline.data.text import bare_text


@dataclass(frozen=True)
class Question:
    name: str  # It identifies the question, in decision files and in the browser.
    rules: str = ""  # A policy's, one on each line.

    @property
    def is_policy(self) -> bool:
        return self.name.startswith("policy-")

    @property
    def file_stem(self) -> str:
        """How the names of its decision files start. A shell needs no quotes for it."""
        words = re.findall("[a-z0-9]+", self.name.lower())[:6]
        return "-".join(["decisions", *(words or [digest_json(self.name)[:6]])])


HATEFUL = Question("hate")


def policy_question(settings: Mapping[str, Any]) -> Question | None:
    """The question of the policy in a `rank` stage's settings, if there is one.

    It does not depend on the order of the rules, their letter case or their punctuation.
    """
    rules, allowed = settings.get("rules"), settings.get("allowed")
    if not (rules or allowed):
        return None
    rules = rules or ["No hate."]  # A policy that only allows keeps the built-in prompts.
    lines = [*rules, *(f"Allowed: {each}" for each in allowed or ())]
    words = re.findall("[a-z]+", min(rules, key=bare_text).lower())[:3]
    digest = digest_json(sorted(map(bare_text, lines)))[:6]
    return Question("-".join(["policy", *words, digest]), "\n".join(lines))


def classes_question(classes: Sequence[str]) -> Question:
    return HATEFUL if len(classes) == 2 else Question(f"one of {', '.join(sorted(classes))}")


def is_from_decisions(dataset: Dataset) -> bool:
    origin = dataset.memes[0].origin
    return origin is not None and KEY in origin.cells


def answered_by(dataset: Dataset) -> Question | None:
    """The question of the decision files that a dataset was read from, if its labels answer it."""
    origin = dataset.memes[0].origin
    if not (origin and is_from_decisions(dataset) and (name := origin.cells.get(QUESTION))):
        return None
    return None if is_recoded(dataset) else Question(name, origin.cells[RULES])


def is_recoded(dataset: Dataset) -> bool:
    """Whether --hateful made two classes of labels that answered another question."""
    return bool({*dataset.reading.get("hateful", ())} - {"1", "yes", "hateful"})
