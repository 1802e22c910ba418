"""The review page, on which people label memes, and the earlier decisions that it is given."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memefuse.cache import digest_json
from memefuse.pipeline.data.dataset import OUTSIDE, with_post
from memefuse.pipeline.data.decisions import (
    COLUMNS,
    HATEFUL,
    NO_TEXT,
    OPTIONAL,
    Question,
    classes_question,
    has_text,
    is_decision_file,
    meme_key,
    subject_of,
)
from memefuse.pipeline.data.forms.decision_files import (
    MOST_TRANSCRIPTS,
    answers,
    key_of,
    keyed_text,
    moderator_of,
    read_decisions,
    time_of,
)
from memefuse.pipeline.data.labels import BINARY_CLASSES, TASK_CLASSES, meaning
from memefuse.pipeline.data.media.parts import Part
from memefuse.pipeline.data.rows import Row
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.text import texts_agree
from memefuse.pipeline.data.text_column import POST
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import listing
from memefuse.pipeline.report.html import Preview, make_card, make_quote, previews, render
from memefuse.pipeline.report.tables import Record

log = logging.getLogger(__name__)

SCRIPTS = (
    "decisions.js",
    "decision_storage.js",
    "decision_changes.js",
    "decision_file.js",
    "review.js",
)
PLAIN_MEME = {"is_outside": False, "post": None, "view": None, "unread": None}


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
                        self._labelled[subject_of(key)][key] = keyed_text(row)
        if unrelated:
            log.warning(
                "the page asks %r, so it leaves out the decisions on other questions in %s",
                *(question.name, listing(sorted(unrelated), 5)),
            )

    def __len__(self) -> int:
        return sum(map(len, self._labelled.values()))

    def labelled_keys(self, key: str, *own: str | None) -> set[str]:
        """The keys under which a meme has a label: its picture's, unless their texts differ.

        `own` has the meme's text with its post, and without.
        """
        texts = self._labelled.get(subject_of(key), {})
        if len(texts) > MOST_TRANSCRIPTS:
            return {key} & texts.keys()
        return {
            other
            for other, its_text in texts.items()
            if not (has_text(other) and has_text(key)) or any(texts_agree(its_text, t) for t in own)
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


class Choice(NamedTuple):
    name: str  # The run's class.
    label: str  # What a decision file has.
    words: str  # What the button says.
    keys: list[str]  # Its shortcuts, of which the page shows the first.


def render_review(
    run: Record,
    highest: Iterable[Record],
    failures: Sequence[Record],
    earlier: EarlierDecisions | None = None,
) -> str:
    """The page's HTML.

    Args:
        run: Its `name` (None for a ranking with no run), `threshold` and `tally` (None for a page
            of disputes, which has no scores). It may have `classes`, sentences on the `validation`
            and the `drift`, and whether the page `is_shuffled`.
        highest: Predictions, in the page's order. Copies share a `group`, and are shown
            together at the position of the first. A picture that `is_outside` is not shown.
        failures: The `id` and the `error` of memes that have no score.
        earlier: The page's question, and the decisions that files have on it.
    """
    memes = [{**PLAIN_MEME, **meme} for meme in highest]
    run = {"validation": None, "drift": None, "is_shuffled": None, "classes": BINARY_CLASSES, **run}
    earlier = EarlierDecisions((), classes_question(run["classes"])) if earlier is None else earlier
    question = earlier.question
    choices = _choices(question, run["classes"])
    groups: dict[object, list[dict[str, Any]]] = {}
    pictures = previews([meme["image"] for meme in memes], [_part(meme["view"]) for meme in memes])
    for index, (meme, preview) in enumerate(zip(memes, pictures, strict=True)):
        picture = None if meme["is_outside"] else preview.uri
        text, post = _scored_words(meme)
        card = make_card(meme["id"], text, picture, meme["explanation"])
        shown = {
            "card": {**card, "post": make_quote(post, card["marked"])},
            "preview": preview,
            "said": meme,
            "score": _format_score(meme["proba"]),
            "data": _script_data(meme, preview, earlier),
        }
        groups.setdefault(meme.get("group", index), []).append(shown)
    listed = [[each["data"] for each in group] for group in groups.values()]
    data = {
        "question": {**vars(question), "stem": question.file_stem, "isPolicy": question.is_policy},
        "firstPrefix": _first_storage_prefix(question, run["classes"]),
        "choices": [choice._asdict() for choice in choices],
        "columns": [*COLUMNS, *OPTIONAL, POST],
        "noText": NO_TEXT,
        "groups": listed,
        **earlier.for_page((meme["key"] for own in listed for meme in own), len(choices) == 2),
    }
    context = {
        "question": question,
        "groups": [*groups.values()],
        "count": len(memes),
        "explained": sum(meme["explanation"] is not None for meme in memes),
        "unread": sum(meme["unread"] is not None for meme in memes),
        "has_marks": any(each["card"]["marked"] for group in groups.values() for each in group),
        "choices": choices,
        "words": {choice.name: choice.words.lower() for choice in choices},
        "failures": failures,
        "data": data,
    }
    return render("review.html", {**run, **context}, SCRIPTS)


def _part(view: Record | None) -> Part | None:
    """The frame or the panel that a view shows, if it has not the whole picture."""
    if not view or (view["frame"] is None and view["box"] is None):
        return None
    return Part(view["frame"], view["box"] and tuple(view["box"]))


def _scored_words(meme: Record) -> tuple[str | None, str | None]:
    """A meme's text and its post. Of the one that its view is a part of, only that part."""
    words, text, post = meme["view"] and meme["view"]["text"], meme["text"], meme["post"]
    if not words or words in (text, with_post(text, post)):
        return text, post
    return (text, words) if post and words in post else (words, post)


def _choices(question: Question, classes: Sequence[str]) -> list[Choice]:
    if len(classes) > 2:
        return [
            Choice(name, name, name.capitalize(), [str(n)] if n < 10 else [])
            for n, name in enumerate(classes, 1)
        ]
    no, yes = BINARY_CLASSES if question == HATEFUL else TASK_CLASSES
    words = ("Breaks the rules", "Follows the rules") if question.is_policy else (yes, no)
    return [
        Choice(classes[1], yes, words[0].capitalize(), ["H" if question == HATEFUL else "Y", "1"]),
        Choice(classes[0], no, words[1].capitalize(), ["N", "0"]),
    ]


def _first_storage_prefix(question: Question, classes: Sequence[str]) -> str | None:
    """Where version 1 of the browser's storage has this question. A policy had no place there."""
    task = question.name if tuple(classes) == TASK_CLASSES else None
    is_own = task or question == classes_question(classes) or len(classes) > 2
    return f"memefuse:{digest_json([task, sorted(classes)])[:8]}:" if is_own else None


def _format_score(score: float | None) -> str:
    """Four decimals below 0.01, where most probabilities lie if hate is rare."""
    return "" if score is None else f"{score:.4f}" if 0 < score < 0.01 else f"{score:.2f}"


def _script_data(meme: Record, preview: Preview, earlier: EarlierDecisions) -> Record:
    """What the scripts need to find a meme's decisions, to filter it, and to write its row."""
    image, text, source, post = (meme[name] for name in ("image", "text", "text_source", "post"))
    keyed = with_post(text if source == "given" else None, post)
    key = meme_key(preview.digest, keyed)
    # Saved, a part of the words would pass for all, and OCR would not be asked again.
    is_partial = meme["unread"] and source == "ocr"
    return {
        "key": key,
        "aliases": sorted(earlier.labelled_keys(key, keyed, text) - {key}),
        "score": float(_format_score(meme["proba"]) or 0),
        "predicted": meme["label_name"],
        **({"isUnread": True, "legible": text or ""} if meme["unread"] else {}),
        "row": {
            "id": meme["id"],
            "image": str(image.absolute() if isinstance(image, Path) else image or ""),
            "text": "" if is_partial else text or "",
            "text_source": "" if is_partial else source or "",
            **({POST: post} if post else {}),
            **({OUTSIDE: "picture"} if meme["is_outside"] else {}),
        },
    }
