"""The earlier decisions that a review page is given, so that saved files carry the history."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.decisions import Question, has_text, is_decision_file, subject_of
from memefuse.pipeline.data.forms.decision_files import (
    MOST_TRANSCRIPTS,
    answers,
    key_of,
    moderator_of,
    read_decisions,
    time_of,
)
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.rows import Row
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.text import texts_agree
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import listing

log = logging.getLogger(__name__)


class EarlierDecisions:
    """The decisions on one question, among those of some files. Other files are ignored."""

    def __init__(self, paths: Iterable[Path], question: Question) -> None:
        self.question = question
        self._rows: list[Row] = []
        # By picture and by key, the text under which it has a label.
        self._labelled: dict[str, dict[str, str | None]] = defaultdict(dict)
        unrelated = set()
        for path in filter(is_decision_file, dict.fromkeys(each.absolute() for each in paths)):
            for row in read_decisions(path, TableFiles(Tree(path.parent), {})):
                if not answers(row, question):
                    unrelated.add(path.name)
                elif key := key_of(row):
                    self._rows.append(row)
                    if row.label is not None:
                        self._labelled[subject_of(key)][key] = row.text
        if unrelated:
            log.warning(
                "the page asks %r, so it leaves out the decisions on other questions in %s",
                *(question.name, listing(sorted(unrelated), 5)),
            )

    def __len__(self) -> int:
        return sum(map(len, self._labelled.values()))

    def labelled_keys(self, key: str, text: str | None) -> set[str]:
        """The keys under which a meme has a label: its picture's, unless their texts differ."""
        texts = self._labelled.get(subject_of(key), {})
        if len(texts) > MOST_TRANSCRIPTS:
            return {key} & texts.keys()
        return {
            other
            for other, its_text in texts.items()
            if not (has_text(other) and has_text(key)) or texts_agree(its_text, text)
        }

    def for_page(self, keys: Iterable[str], is_binary: bool) -> dict[str, Any]:
        """For the page's script: the decisions on these memes' pictures, and all that is filed."""

        def label_of(label: str) -> str:
            return str(meaning(label)) if is_binary and meaning(label) is not None else label

        subjects = {*map(subject_of, keys)}
        return {
            "earlier": [
                [moderator_of(row), key_of(row), label_of(row.label or ""), time_of(row)]
                for row in self._rows
                if subject_of(key_of(row)) in subjects
            ],
            "filed": sorted({(moderator_of(row), key_of(row), time_of(row)) for row in self._rows}),
        }
