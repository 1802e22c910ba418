"""Reading the exports of Label Studio and Prodigy, and finding Label Studio's pictures."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

from memefuse.pipeline.data.columns import count_known_names, has_column
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.data.labels import BINARY_CLASSES, meaning
from memefuse.pipeline.data.pictures import list_pictures
from memefuse.pipeline.data.table import Table, as_text, group_by, is_given, table_from_dicts
from memefuse.pipeline.data.text import fold, normalise_text
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing

# It may be served under any path, and its API gives an upload's address without /data/.
_ADDRESS = re.compile(
    r"(?i)(?:^|/|\?filepath=)(?P<upload>upload(?:/|%2f)(?:\d+(?:/|%2f))?[^/?&]+)(?:[?&]\w+=.*)?$"
    r"|/local-files/?\?d=(?P<local>.+)"
)
_PREFIX = re.compile("^[0-9a-f]{8}-")  # Label Studio adds it to an upload's name.
_BOOKKEEPING = {"annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_PRODIGY_ANSWERS = {"accept", "reject", "ignore"}
_PRODIGY_KEYS = {"input hash", "task hash", "view id", "session id", "annotator id", "accept"}


def is_address(name: str) -> bool:
    return ("upload" in name or "?d=" in name) and bool(_ADDRESS.search(name))


def adapt(table: Table, chosen: Mapping[str, str]) -> Table:
    """Make an export a plain table of labels. Other tables are unchanged."""
    return _adapt_prodigy(_adapt_label_studio(table, chosen), chosen)


def _adapt_label_studio(table: Table, chosen: Mapping[str, str]) -> Table:
    """Flatten an export to a row for each annotation, and set its label column."""
    if _holds_tasks(table):
        table, questions = _flatten(table)
        questions = _named_as_labels(questions) or questions
    elif {"annotator", "annotation_id"} <= set(table.header):
        questions = _guess_questions(table)
        rows = [(n, {k: _from_csv(v) for k, v in row.items()}) for n, row in table.rows]
        table = replace(table, rows=rows)
    else:
        return table
    first = table.rows[0][1]
    return _with_question(
        table, [q for q in questions if not is_address(str(first.get(q)))], chosen
    )


def _with_question(table: Table, questions: Iterable[str], chosen: Mapping[str, str]) -> Table:
    """Make the only question that annotators answered the label column."""
    questions = [name for name in questions if name not in chosen.values()]
    if len(questions) > 1 and "label" not in chosen:
        raise InputError(
            f"{table.path}: the label could be in any of {listing(questions)}. "
            "Choose with --label-column."
        )
    return replace(table, roles={"label": questions[0]}) if len(questions) == 1 else table


def _guess_questions(table: Table) -> list[str]:
    """The columns that may hold annotators' answers.

    A flat export does not mark them apart from the task's own data, which may hold a label too.
    """
    answered = [row for _, row in table.rows if row.get("annotation_id")]
    others = [row for _, row in table.rows if not row.get("annotation_id")]
    answers = {}  # By column, the pairs of a task and an answer.
    for name in table.header:
        is_free = name not in _BOOKKEEPING and (
            _named_as_labels([name]) or not count_known_names([name], {})
        )
        if is_free and not any(row.get(name) for row in others):
            answers[name] = {
                (str(r.get("id")), str(r[name])) for r in answered if r.get(name) not in (None, "")
            }
    possible = [name for name in answers if answers[name]]
    if disputed := [name for name in possible if len(dict(answers[name])) < len(answers[name])]:
        return _named_as_labels(disputed) or disputed
    if "choice" in possible:
        return ["choice"]
    sided = [
        n
        for n in possible
        if all(meaning(fold(a)) is not None and not a.isdecimal() for _, a in answers[n])
    ]
    return list(dict.fromkeys(_named_as_labels(possible) + sided)) or possible


def _named_as_labels(names: Iterable[str]) -> list[str]:
    return [name for name in names if has_column([name], "label")]


def _holds_tasks(table: Table) -> bool:
    return {"data", "annotations"} <= set(table.header) and all(
        isinstance(row.get("data"), dict) for _, row in table.rows
    )


def _flatten(table: Table) -> tuple[Table, list[str]]:
    """Turn a JSON export into the rows of a CSV export. Also returns its choice questions."""
    rows, questions = [], dict[str, None]()
    for number, task in table.rows:
        data = {"id": task.get("id"), **task["data"]}
        try:
            kept = [each for each in task.get("annotations") or [] if not each.get("was_cancelled")]
            for annotation in kept:
                who = annotation.get("completed_by")
                row = {"annotator": who.get("id", who) if isinstance(who, dict) else who}
                row |= {"annotation_id": annotation.get("id")}
                row |= {"updated_at": annotation.get("updated_at", annotation.get("created_at"))}
                rows.append((number, data, row))
                for result in annotation.get("result") or []:
                    value = result.get("value") or {}
                    if (answer := _answer(value)) is not None:
                        row[str(result["from_name"])] = answer
                        questions |= {str(result["from_name"]): None} if "choices" in value else {}
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"{table.place(number)}: its annotations are not as Label Studio writes them. "
                "Export the project again."
            ) from error
        rows += [] if kept else [(number, data, {"annotator": None})]
    # Imported data under a question's name is not an annotator's answer, so it is blanked.
    flat = ((number, data | questions | answers) for number, data, answers in rows)
    return table_from_dicts(table.path, flat, table.unit, table.sheet), list(questions)


def _answer(value: Mapping[str, Any]) -> object:
    """An annotation's value. Several choices by one person are one answer, and not votes."""
    if "choices" in value:
        return " + ".join(sorted(value["choices"])) or None
    if isinstance(value.get("text"), list):
        return "\n".join(value["text"])
    return value.get("rating", value.get("number"))


def _from_csv(cell: Any) -> Any:
    if isinstance(cell, dict) or str(cell).startswith(('{"choices"', '{"text"')):
        with suppress(ValueError, TypeError, RecursionError):
            return _answer(cell if isinstance(cell, dict) else json.loads(cell))
    return cell


def locate(addresses: Iterable[str], tree: Tree, folder: Path) -> dict[str, Path]:
    """Each address's file under `folder`, if it has one."""
    pictures = list_pictures(tree, folder)[0]
    by_name = group_by(pictures, lambda path: normalise_text(path.name))
    as_uploaded = group_by(pictures, lambda path: _as_uploaded(normalise_text(path.name)))
    claims: dict[Path, dict[str, tuple[int, str]]] = defaultdict(dict)
    for address in addresses:
        parts = _ADDRESS.search(address)
        assert parts
        # Whether it is percent-encoded depends on the version that wrote it.
        given = parts["upload"] or parts["local"]
        spellings = {given, normalise_text(unquote(given)).replace("\\", "/")}
        names = [each.rpartition("/")[2] for each in spellings]
        paths = {path for name in names for path in by_name.get(name, ())}
        if parts["upload"] and not paths:
            paths = {path for name in names for path in as_uploaded.get(_PREFIX.sub("", name), ())}
        shared = {p: max(_common_suffix_length(p, each) for each in spellings) for p in paths}
        best = sorted(path for path in paths if shared[path] == max(shared.values()))
        if len(best) > 1:
            raise InputError(
                f"{folder}: the image {address} could be any of "
                f"{listing(path.relative_to(folder) for path in best)}. "
                "Keep only one of them, or give --images Label Studio's own folder of files."
            )
        if best:
            claims[best[0]][address] = shared[best[0]], unquote(given)
    return {address: path for path, own in claims.items() for address in _best_addresses(path, own)}


def _best_addresses(path: Path, claims: Mapping[str, tuple[int, str]]) -> list[str]:
    """The addresses that match one file best. The other addresses' files count as missing."""
    most = max(shared for shared, _ in claims.values())
    best = [address for address, (shared, _) in claims.items() if shared == most]
    if len({claims[address] for address in best}) > 1:
        raise InputError(
            f"{path} could be the image of any of {listing(best)}. "
            "Give --images Label Studio's own folder of files."
        )
    return best


def _as_uploaded(name: str) -> str:
    """A file name as Django sanitises it on upload."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _common_suffix_length(path: Path, name: str) -> int:
    """The number of trailing path components that the two have in common."""
    pairs = zip(reversed(path.parts), reversed(name.split("/")), strict=False)
    same = [normalise_text(own) == given for own, given in pairs]
    return [*same, False].index(False)


def _adapt_prodigy(table: Table, chosen: Mapping[str, str]) -> Table:
    """Replace each `label`, which is a question, by the class that its `answer` gives."""
    names = {fold(name): name for name in table.header}
    if "answer" not in names or not {"label", "accept"} & names.keys():
        return table
    tasks = [{key: row.get(name) for key, name in names.items()} for _, row in table.rows]
    answers = {_word(task["answer"]) for task in tasks} - {""}
    if not answers or not answers <= _PRODIGY_ANSWERS:
        return table
    asked = {_word(task.get("label")) for task in tasks} - {""}
    if len(asked) > 1 and not _PRODIGY_KEYS & names.keys():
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
    return _with_question(table, [label] if label in questions else questions, chosen)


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
