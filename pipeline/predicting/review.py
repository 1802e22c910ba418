"""The review page of `--report`, for `predict`, `rank` and `inspect`: its flags and its memes."""

import heapq
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from memefuse.cache import digest_bytes
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.dataset import (
    given_text,
    is_outside,
    manifest_paths,
    shown_post,
    shown_text,
    with_post,
)
from memefuse.pipeline.data.decisions import (
    answered_by,
    classes_question,
    is_decision_file,
    is_from_decisions,
    is_recoded,
    meme_key,
)
from memefuse.pipeline.data.forms.decision_files import list_files
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.media.source import ImageError, fetch, read_source
from memefuse.pipeline.data.sources import Input
from memefuse.pipeline.data.votes import count_votes
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.matching import group_copies
from memefuse.pipeline.options import Options
from memefuse.pipeline.ownership import REVIEW
from memefuse.pipeline.paths import expand
from memefuse.pipeline.predicting.model import Model, open_cache
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.report.review import EarlierDecisions, render_review
from memefuse.pipeline.runs.output_files import check_target, open_target

MOST_REVIEWED = 2000  # A page with more pictures opens slowly.

MOST_EXPLAINED = 100  # One explanation runs the text models once for each word.


def split_inputs(
    inputs: Input | Sequence[Input],
    report: object,
    shuffle: bool,
    decisions: str | Path | Sequence[str | Path],
) -> tuple[list[Input], list[Path]]:
    """Check the page's flags. Returns the inputs to score, and the files of earlier decisions."""
    sources = [inputs] if isinstance(inputs, Input) else list(inputs)
    named = [decisions] if isinstance(decisions, str | Path) else list(decisions)
    if report is None and (shuffle or named):
        flag = "--shuffle orders" if shuffle else "--decisions fills in"
        raise InputError(f"{flag} the review page. Give --report too.")
    files = []
    for path in map(expand, named):
        if not (path.is_dir() or is_decision_file(path)):
            cause = "the review page did not save it" if path.exists() else "no such file"
            raise InputError(f"--decisions {path}: {cause}. Give decision files, or their folder.")
        files += list_files(path) if path.is_dir() else [path]
    # A shell turns `--decisions *.csv` into one value of the flag, and further inputs.
    more = [s for s in sources if isinstance(s, str | Path) and is_decision_file(expand(s))]
    if not named or len(more) == len(sources):
        return sources, files
    return [source for source in sources if source not in more], [*files, *map(expand, more)]


class Scored(NamedTuple):
    meme: Meme
    prediction: Prediction


class Shortlist:
    """Keeps the highest scores, or with `shuffle` a new random sample each time.

    With more than two classes, a score does not measure harm, so each class gets an equal quota.
    Unread memes have a quota too, and follow the rest if their scores earn them no place there.
    A sample has `spare` more memes, to stand in for those that turn out to have a label.
    """

    def __init__(
        self, classes: Sequence[str], shuffle: bool = False, most: int | None = None, spare: int = 0
    ) -> None:
        harmless_last = sorted(classes, key=lambda name: meaning(name) != 0)[::-1]
        self._heaps: dict[str | None, list[tuple[float, int, Scored]]] = {
            name: [] for name in (harmless_last if len(classes) > 2 and not shuffle else [""])
        }
        self._unread: list[tuple[float, int, Scored]] = []
        self.most = most or MOST_REVIEWED
        self._share = self.most + spare if shuffle else max(1, self.most // len(self._heaps))
        self._random = random.Random() if shuffle else None
        self.is_shuffled = shuffle

    def add(self, row: int, meme: Meme, prediction: Prediction) -> None:
        priority = self._random.random() if self._random else prediction.proba or 0

        def push(heap: list[tuple[float, int, Scored]], most: int) -> None:
            add = heapq.heappush if len(heap) < most else heapq.heappushpop
            add(heap, (priority, -row, Scored(meme, prediction)))

        if (name := prediction.label_name if len(self._heaps) > 1 else "") in self._heaps:
            push(self._heaps[name], self._share)
        if prediction.unread and not self.is_shuffled:
            push(self._unread, self.most)

    def ranked(self) -> dict[int, Scored]:
        """The kept memes by input row, in the page's order."""
        heaps = (sorted(heap, reverse=True) for heap in [*self._heaps.values(), self._unread])
        return {-row: scored for heap in heaps for _, row, scored in heap}


def write_model_page(
    page: Path,
    model: Model,
    shortlist: Shortlist,
    failures: Sequence[Prediction],
    tally: Mapping[str, Any],
    earlier: EarlierDecisions,
) -> None:
    """Write the page of `predict` or `rank`, once the model has scored all the memes."""
    about = {
        "name": None if model.is_ranking else model.folder.name,
        "classes": model.classes,
        "threshold": model.threshold,
        "validation": model.describe_threshold(),
        "drift": model.drift_warning(),  # Taken before explaining, which scores some memes again.
        "tally": tally,
        "is_shuffled": shortlist.is_shuffled,
    }
    ranked = _in_page_order(shortlist, earlier)
    ranked |= _explain_first(model, ranked)
    options = replace(model.options, cache=open_cache(model.options, model.write_cache))
    write_page(page, about, [*ranked.values()], failures, earlier, options)


def write_page(
    page: Path,
    about: Mapping[str, Any],
    ranked: Sequence[Scored],
    failures: Sequence[Prediction],
    earlier: EarlierDecisions | None,
    options: Options,
) -> None:
    """Write a page of scored memes in this order, with each one's copies beside it."""
    # Leave out OCR's texts: those of a mirrored picture or a screenshot would hide a copy.
    given = [replace(own.meme, text=_keyed_text(*own), post=None) for own in ranked]
    groups = zip(ranked, group_copies(given, options).tolist(), strict=True)
    shown = [_record(*own) | {"group": group} for own, group in groups]
    _write(page, render_review(about, shown, [*map(vars, failures)], earlier))


def write_disputes_page(report: str | Path, dataset: Dataset) -> int:
    """Write a page of the memes on which moderators disagree, ties first. Returns their number."""
    page = check_target(report, "--report", (), REVIEW)
    assert page is not None
    if not is_from_decisions(dataset):
        raise InputError(
            f"{dataset.path}: --report shows the memes on which moderators disagree. "
            "Give the files that the review page saved as DATA."
        )
    if is_recoded(dataset):
        raise InputError("--report shows the labels as they were saved. Leave out --hateful.")
    question = answered_by(dataset) or classes_question(dataset.classes)
    earlier = EarlierDecisions(manifest_paths(dataset), question)
    disputed = [row for row, meme in enumerate(dataset.memes) if len({*meme.votes}) > 1]
    disputed.sort(key=lambda row: dataset.memes[row].label is not None)
    memes = _fetch_some({row: dataset.memes[row] for row in disputed[:MOST_REVIEWED]})
    shown = [
        _record(meme, Prediction(meme.id, None, None, None, None, None, meme.text, "given"))
        for meme in memes.values()
    ]
    run = {"name": None, "tally": None, "classes": dataset.classes}
    _write(page, render_review(run | {"votes": count_votes(dataset.memes)}, shown, (), earlier))
    return len(shown)


def _in_page_order(shortlist: Shortlist, earlier: EarlierDecisions) -> dict[int, Scored]:
    """The shortlist, in which a random sample has the memes with a label last, or not at all."""
    ranked, labelled = shortlist.ranked(), set()
    # A container is cheap to read only in its own order.
    for row in sorted(ranked) if shortlist.is_shuffled and len(earlier) else ():
        with suppress(ImageError):
            image, text = ranked[row].meme.image, _keyed_text(*ranked[row])
            digest = digest_bytes(read_source(image)) if image else None
            if earlier.labelled_keys(meme_key(digest, text), text, _given_text(*ranked[row])):
                labelled.add(row)
    rows = sorted(ranked, key=labelled.__contains__)[
        : shortlist.most if shortlist.is_shuffled else None
    ]
    memes = _fetch_some({row: ranked[row].meme for row in rows})
    return {row: Scored(memes[row], ranked[row].prediction) for row in rows}


def _fetch_some(memes: Mapping[int, Meme]) -> dict[int, Meme]:
    """The memes of some rows, with their pictures read once, in the dataset's order."""
    images = {row: fetch(image) for row in sorted(memes) if (image := memes[row].image)}
    return {row: replace(meme, image=images.get(row)) for row, meme in memes.items()}


def _explain_first(model: Model, ranked: Mapping[int, Scored]) -> dict[int, Scored]:
    """The first memes on the page, scored again with explanations."""
    first = Shortlist(model.classes, most=MOST_EXPLAINED)
    for place, (row, (meme, prediction)) in enumerate(ranked.items()):
        first.add(row, meme, replace(prediction, proba=-place, unread=None))
    rows = sorted(row for row in first.ranked() if not ranked[row].prediction.explanation)
    again = model.score([ranked[row].meme for row in rows], explain=True)
    return {
        row: Scored(ranked[row].meme, replace(ranked[row].prediction, explanation=own.explanation))
        for row, own in zip(rows, again, strict=True)
    }


def _given_text(meme: Meme, prediction: Prediction) -> str | None:
    """The text that came with a meme. OCR's is none, even if an earlier page saved it."""
    return given_text(meme) if prediction.text_source == "given" else None


def _keyed_text(meme: Meme, prediction: Prediction) -> str | None:
    return with_post(_given_text(meme, prediction), prediction.post or meme.post)


def _record(meme: Meme, prediction: Prediction) -> dict[str, Any]:
    record = asdict(prediction) | {"image": meme.image, "is_outside": is_outside(meme)}
    record["post"] = prediction.post or meme.post
    if _given_text(meme, prediction) is None:
        record["text_source"] = None if prediction.text is None else "ocr"
    if is_outside(meme):  # What was read from the picture shows it too.
        post = shown_post(replace(meme, post=prediction.post or meme.post))
        record |= {"explanation": None, "view": None, "post": post}
        if shown_text(meme) is None or record["text_source"] != "given":
            record["text"] = record["text_source"] = None
    return record


def _write(page: Path, html: str) -> None:
    with open_target(page) as file:
        file.write(html)
