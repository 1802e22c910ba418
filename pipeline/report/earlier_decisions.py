"""The earlier decisions that a review page is given, so that saved files carry the history."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.decision_votes import key_of, time_of
from memefuse.pipeline.data.decisions import (
    MODERATOR,
    has_text,
    is_decision_file,
    picture_part,
)
from memefuse.pipeline.data.forms.decision_files import answers, read_decisions
from memefuse.pipeline.data.questions import Question
from memefuse.pipeline.data.rows import Row
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.data.wording import texts_agree
from memefuse.pipeline.errors import listing

log = logging.getLogger(__name__)


class EarlierDecisions:
    """The decisions on one question, among those of some files. Other files are ignored."""

    def __init__(self, paths: Iterable[Path], question: Question) -> None:
        self.question = question
        self._by_picture: dict[str, list[Row]] = defaultdict(list)
        unrelated = set()
        for path in filter(is_decision_file, dict.fromkeys(each.absolute() for each in paths)):
            for row in read_decisions(path, TableFiles(Tree(path.parent), {})):
                if not answers(row, question):
                    unrelated.add(path.name)
                elif key := key_of(row):
                    self._by_picture[_picture(key)].append(row)
        if unrelated:
            log.warning(
                "the page asks %r, so it leaves out the decisions on other questions in %s",
                *(question.name, listing(sorted(unrelated), 5)),
            )

    def __len__(self) -> int:
        return len({key_of(row) for own in self._by_picture.values() for row in own})

    def labelled_keys(self, key: str, text: str | None) -> set[str]:
        """The keys under which a meme has a label: its picture's, unless their texts differ."""
        return {
            own
            for row in self._by_picture.get(_picture(key), ())
            if row.label is not None
            and (
                not (has_text(own := key_of(row)) and has_text(key)) or texts_agree(row.text, text)
            )
        }

    def for_page(self, keys: Iterable[str]) -> dict[str, Any]:
        """What decisions.js reads: the decisions on these memes' pictures, and what is in files."""
        shown = (row for own in {*map(_picture, keys)} for row in self._by_picture.get(own, ()))
        every = (row for own in self._by_picture.values() for row in own)
        return {
            "earlier": [
                [row.origin.cells[MODERATOR], key_of(row), row.label or "", time_of(row)]
                for row in shown
            ],
            "filed": sorted({f"{key_of(row)} {time_of(row)}" for row in every}),
        }


def _picture(key: str) -> str:
    """A meme with no picture is known by its text."""
    return key if picture_part(key) == "m" else picture_part(key)
