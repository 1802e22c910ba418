"""Reading Label Studio exports: a row per annotation, and the local file for each image URL."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from memefuse.pipeline.data.columns import count_known_names, has_column
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.pictures import list_pictures
from memefuse.pipeline.data.table import Table, table_from_dicts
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


def is_address(name: str) -> bool:
    return ("upload" in name or "?d=" in name) and bool(_ADDRESS.search(name))


def adapt(table: Table, chosen: Mapping[str, str]) -> Table:
    """Flatten an export, and set its label column. Other tables are unchanged."""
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
    return with_question(table, [q for q in questions if not is_address(str(first.get(q)))], chosen)


def with_question(table: Table, questions: Iterable[str], chosen: Mapping[str, str]) -> Table:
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
    if isinstance(cell, dict) or (
        isinstance(cell, str) and cell.startswith(('{"choices"', '{"text"'))
    ):
        with suppress(ValueError, TypeError, RecursionError):
            return _answer(cell if isinstance(cell, dict) else json.loads(cell))
    return cell


def locate(addresses: Iterable[str], tree: Tree, folder: Path) -> dict[str, Path]:
    """Each address's file under `folder`, if it has one."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    as_uploaded: dict[str, list[Path]] = defaultdict(list)
    for path in list_pictures(tree, folder)[0]:
        by_name[normalise_text(path.name)].append(path)
        as_uploaded[_as_uploaded(normalise_text(path.name))].append(path)
    claims: dict[Path, dict[str, tuple[int, str]]] = defaultdict(dict)
    for address in addresses:
        parts = _ADDRESS.search(address)
        assert parts
        # Whether it is percent-encoded depends on the version that wrote it.
        given = parts["upload"] or parts["local"]
        spellings = {given, normalise_text(unquote(given)).replace("\\", "/")}
        paths = {path for each in spellings for path in by_name[each.rpartition("/")[2]]}
        if parts["upload"] and not paths:
            names = (_PREFIX.sub("", each.rpartition("/")[2]) for each in spellings)
            paths = {path for name in names for path in as_uploaded[name]}
        shared = {
            path: max(_common_suffix_length(path, each) for each in spellings) for path in paths
        }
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
