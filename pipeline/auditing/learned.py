"""Recognising a run's training memes by their content, whatever they are named now."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from memefuse.pipeline.auditing.subject import AuditedRun
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.wording import given_text
from memefuse.pipeline.evaluation.leakage import Flags, find_similar_texts
from memefuse.pipeline.matching import Families, Kin
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.runs.reference import LONGEST_TEXT
from memefuse.pipeline.stages.extract import read_texts
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.plan import recipe_for

log = logging.getLogger(__name__)


def find_learned(
    audited: AuditedRun, dataset: Dataset, options: Options
) -> tuple[Flags, list[Kin]]:
    """Whether each meme is a training meme or an edited copy of one, and each one's kin."""
    pictures, known = (
        Digests(dataset, cache_root(options.cache)).pictures,
        audited.training_pictures,
    )
    # A run keeps only its pictures' digests, so their sketches come from the cache or the dataset.
    absent = {picture for picture, _ in known or () if picture} - {*pictures}
    families = Families(dict.fromkeys(absent)).plus(
        zip(pictures, dataset.memes, strict=True), options, dataset.path
    )
    if not families.is_complete:
        log.warning(
            "the cache lacks some training pictures, so their edited copies may be among the "
            "memes. Give the --cache that the run was trained with."
        )
    kin = [*map(families.kin_of, pictures, (_cut(given_text(meme)) for meme in dataset.memes))]
    if not (memes := audited.training_memes):
        return np.zeros(len(kin), bool), kin
    if known is None:
        return _without_digests(audited, read_texts(dataset, recipe_for(options), options)), kin

    by_picture, reads = defaultdict(list), audited.model.reads
    for meme, (picture, is_by_ocr) in zip(memes, known, strict=True):
        own = families.kin_of(picture, meme["text"] if "text" in reads and not is_by_ocr else None)
        by_picture[own.copies].append(own)
    learned = np.array(
        [bool(k.copies) and any(map(k.is_copy_of, by_picture[k.copies])) for k in kin]
    )
    if "image" not in reads:
        learned |= has_training_text(
            audited, read_texts(dataset, recipe_for(options), options).memes
        )
    return learned, kin


def has_training_text(audited: AuditedRun, memes: Sequence[Meme]) -> Flags:
    known = [meme["text"] for meme in audited.training_memes or () if meme["text"]]
    return find_similar_texts([_cut(meme.text) for meme in memes], known)


def _without_digests(audited: AuditedRun, dataset: Dataset) -> Flags:
    """Earlier releases stored no pictures' digests. A meme goes by its text, or else by its id."""
    wordless = (meme["id"] for meme in audited.training_memes or () if not meme["text"])
    # A run on several datasets has DATASET/ID.
    ids = {name for each in wordless for name in (each, each.partition("/")[2])}
    learned = np.array([not meme.text and meme.id in ids for meme in dataset.memes], bool)
    learned |= has_training_text(audited, dataset.memes)
    return learned


def _cut(text: str | None) -> str | None:
    return text and text[:LONGEST_TEXT]
