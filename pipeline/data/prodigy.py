"""Reading Prodigy's exports, in which `label` is the question and `answer` is the verdict."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.data.label_studio import with_question
from memefuse.pipeline.data.labels import BINARY_CLASSES, meaning
from memefuse.pipeline.data.table import Table, as_text, is_given, table_from_dicts
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError

_ANSWERS = {"accept", "reject", "ignore"}
_MARKS = {"input hash", "task hash", "view id", "session id", "annotator id", "accept"}


def adapt(table: Table, chosen: Mapping[str, str]) -> Table:
    """Replace each question by the class that its answer gives. Other tables are unchanged."""
    names = {fold(name): name for name in table.header}
    if "answer" not in names or not {"label", "accept"} & names.keys():
        return table
    tasks = [{key: row.get(name) for key, name in names.items()} for _, row in table.rows]
    answers = {_word(task["answer"]) for task in tasks} - {""}
    if not answers or not answers <= _ANSWERS:
        return table
    asked = {_word(task.get("label")) for task in tasks} - {""}
    if len(asked) > 1 and not _MARKS & names.keys():
        if "label" in chosen or "reject" not in answers:
            return table
        raise InputError(
            f"{table.path}: is {names['label']!r} the label, or the question that 'answer' accepts "
            "or rejects? If it is the label, name it with --label-column. If Prodigy wrote the "
            "file, export it again with all its keys."
        )
    # A question on another matter, such as FUNNY, gets a column of its own. So does each of
    # several kinds of hate, since a meme that is not one kind may be another.
    has_kinds = [*map(meaning, asked)].count(1) > 1 and "reject" in answers
    apart = {q for q in asked if len(asked) > 1 and (has_kinds or meaning(q) is None)}
    label, rows, questions = names.get("label", "label"), [], dict[str, None]()
    for (line, row), task in zip(table.rows, tasks, strict=True):
        question, verdict = _word(task.get("label")), None
        answer, picked = _word(task["answer"]), _parsed(task.get("accept"))
        is_choice = isinstance(picked, list) and bool(picked or task.get("options") or not question)
        if is_choice:  # A rejected choice says what the meme is not, and so gives no class.
            verdict = _choice(picked, task) if answer == "accept" else None
        elif question and answer in ("accept", "reject"):
            verdict = question if answer == "accept" else _opposite(question)
        questions[column := question if question in apart and not is_choice else label] = None
        own = {label: None, column: verdict, "annotation_id": task.get("task hash")}
        own["annotator"] = (
            task.get("annotator id") or task.get("session id") or row.get("annotator")
        )
        meta = _parsed(task.get("meta"))
        if isinstance(meta, dict) and task.get("text") == PurePath(str(meta.get("file"))).stem:
            own[names["text"]] = None  # Its loader of pictures gives the file's name as the text.
        rows.append((line, row | own))
    table = table_from_dicts(table.path, rows, table.unit, table.sheet)
    return with_question(table, [label] if label in questions else questions, chosen)


def _opposite(question: str) -> str:
    side = meaning(question)
    is_graded = side == 1 and " " in question and meaning(f"not {question}") is None
    return f"not {question}" if side is None or is_graded else BINARY_CLASSES[1 - side]


def _choice(picked: list[Any], task: Mapping[str, Any]) -> str | None:
    """The options that were ticked, as one class. An option's id may be a mere number."""
    names, options = {}, _parsed(task.get("options"))
    for option in options if isinstance(options, list) else ():
        if isinstance(option, dict):
            key = _word(option.get("id"))
            is_word = not key.isdecimal() and meaning(key) is not None
            names[key] = key if is_word else _word(option.get("text")) or key
    if not picked and {*map(meaning, names.values())} == {1}:  # None of the kinds of hate applies.
        return BINARY_CLASSES[0]
    return " + ".join(sorted(names.get(key, key) for key in map(_word, picked))) or None


def _word(cell: object) -> str:
    return fold(as_text(cell)) if is_given(cell) else ""


def _parsed(cell: Any) -> Any:
    """A list or an object, also if a CSV file holds it as text."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell[:LONGEST_TEXT])
    return cell
