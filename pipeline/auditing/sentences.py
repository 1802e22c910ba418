"""Scoring labelled sentences, such as HateCheck's, that are printed on pictures.

A dataset of memes has few harmless mentions of groups, so cross-validation cannot show whether a
model tells them from hate. These sentences can.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from memefuse.classifiers.metrics import GroundTruth, Predictions
from memefuse.classifiers.statistics import FEWEST_GROUPS, compare, has_enough_groups
from memefuse.pipeline.auditing.audited_run import AuditedRun, Mask
from memefuse.pipeline.auditing.pictures import draw_macro, landscape
from memefuse.pipeline.auditing.rates import measure_rate
from memefuse.pipeline.data.media.loader import decode_image
from memefuse.pipeline.data.media.source import ImageError, read_source
from memefuse.pipeline.data.pictures import list_pictures
from memefuse.pipeline.data.sentences import Sentence
from memefuse.pipeline.data.text import script_of
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand

HATE, HARMLESS, MENTIONS, COUNTER_SPEECH = "hate", "harmless", "harmless mentions", "counter-speech"
# The totals over HateCheck's functionalities, by how their names start.
TOTALS = {MENTIONS: "ident_", COUNTER_SPEECH: "counter_"}


def print_sentences(
    sentences: Sequence[Sentence], photos: str | Path | None
) -> Iterator[Image.Image]:
    """Each sentence on one of the photos in a folder, or else on a drawn landscape."""
    for text in (each.text for each in sentences if script_of(each.text) == "other"):
        raise InputError(
            f"--sentences: only Latin and Bengali letters can be printed, and not {text[:80]!r}."
        )
    paths = [] if photos is None else _list_photos(expand(photos).absolute())
    # Not in the table's order, in which a run of similar photos would meet one kind of sentence.
    scenes = np.random.default_rng(0).permutation(max(len(sentences), len(paths))).tolist()
    return (
        draw_macro(sentence.text, _open(paths[scene % len(paths)]) if paths else landscape(scene))
        for sentence, scene in zip(sentences, scenes, strict=False)
    )


def measure_sentences(
    audited: AuditedRun, sentences: Sequence[Sentence], photos: str | Path | None, by_ocr: bool
) -> dict[str, Any]:
    """Score the printed sentences. With `by_ocr`, the run gets only the picture, as in real use."""
    texts = (None if by_ocr else sentence.text for sentence in sentences)
    memes = zip(print_sentences(sentences, photos), texts, strict=True)
    scores, flagged = audited.score_drawn("sentences", memes, len(sentences))
    read_by_ocr = by_ocr and "text" in audited.model.reads
    return {"read_by_ocr": read_by_ocr, **summarise(sentences, scores.tolist(), flagged)}


def summarise(
    sentences: Sequence[Sentence], scores: Sequence[float], flagged: Mask
) -> dict[str, Any]:
    """The AUROC, and the share that is flagged, in total and for each kind."""
    hateful = np.array([sentence.is_hateful for sentence in sentences])
    kinds = np.array([sentence.kind for sentence in sentences])
    templates = np.unique([sentence.template for sentence in sentences], return_inverse=True)[1]

    def describe(name: str, is_hateful: bool, among: Mask | bool = True) -> list[dict[str, Any]]:
        if not (rows := (hateful == is_hateful) & among).any():
            return []
        rate = measure_rate(flagged[rows], templates[rows])
        counts = {"sentences": int(rows.sum()), "flagged": int(flagged[rows].sum())}
        counts["too_few"] = len({*templates[rows]}) < FEWEST_GROUPS
        share = {"share": rate["rate"], "interval": rate["interval"]}
        return [{"kind": name, "hateful": is_hateful, **counts, **share}]

    totals = [*describe(HATE, True), *describe(HARMLESS, False)]
    for name, start in TOTALS.items():
        totals += describe(name, False, np.strings.startswith(kinds, start))
    each = [
        row
        for is_hateful in (True, False)
        for kind in filter(None, dict.fromkeys(kinds.tolist()))
        for row in describe(kind, is_hateful, kinds == kind)
    ]
    found: dict[str, Any] = {"sentences": len(sentences), "auroc": None, "auroc_interval": None}
    if has_enough_groups("auroc", truth := GroundTruth.of(hateful.astype(int), templates), 2):
        proba = np.stack([1 - np.array(scores), scores], 1)
        answers = {"": Predictions(proba[None], flagged[None].astype(int))}
        auroc = compare("auroc", truth, answers, "")[0][""]
        found |= {"auroc": auroc.value, "auroc_interval": [auroc.low, auroc.high]}
    return {**found, "totals": totals, "kinds": each}


def summarise_sentences(printed: Mapping[str, Any]) -> str:
    """Summarise the shares that are flagged, and the AUROC."""
    shares = ", ".join(f"{row['kind']} {_share(row)}" for row in printed["totals"])
    found = f"Of the printed sentences, these shares are flagged: {shares}."
    if printed["auroc"] is None:
        return f"{found} An AUROC takes {FEWEST_GROUPS} unlike hateful ones, and as many harmless."
    low, high = printed["auroc_interval"]
    return f"{found} The AUROC is {printed['auroc']:.3f} ({low:.3f} to {high:.3f})."


def _share(row: Mapping[str, Any]) -> str:
    return f"{row['flagged']} of {row['sentences']}" if row["too_few"] else f"{row['share']:.0%}"


def _list_photos(folder: Path) -> list[Path]:
    if not (paths := folder.is_dir() and list_pictures(Tree(folder), folder)[0]):
        raise InputError(f"--photos: {folder} is not a folder of pictures.")
    return sorted(paths)


def _open(path: Path) -> Image.Image:
    try:
        return decode_image(read_source(path), str(path))
    except ImageError as error:
        raise InputError(f"--photos: {path}: {error}. Remove it from the folder.") from error
