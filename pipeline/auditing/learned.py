"""Recognising a run's training memes by their content, whatever they are named now."""

from collections import defaultdict

from memefuse.pipeline.auditing.subject import AuditedRun
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.matching import Families, Kin
from memefuse.pipeline.matching.wording import given_text
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.runs.reference import LONGEST_TEXT
from memefuse.pipeline.stages.extract import read_texts
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.plan import recipe_for


class LearnedMemes:
    """Tells which memes of a dataset are training memes, or edited copies of them.

    A run keeps its pictures' digests. Their edited copies are found while the cache has their
    sketches, or if the dataset has the pictures themselves.
    """

    def __init__(self, audited: AuditedRun, dataset: Dataset, options: Options) -> None:
        memes, known = audited.training_memes or [], audited.training_pictures or []
        pictures = Digests(dataset, cache_root(options.cache)).pictures
        # The dataset's own training pictures are searched for like the others, to link the rest.
        absent = {picture for picture, _ in known if picture} - {*pictures}
        families = Families(dict.fromkeys(absent)).plus(
            zip(pictures, dataset.memes, strict=True), options, dataset.path
        )
        self.kin = [*map(families.kin_of, pictures, map(_cut, map(given_text, dataset.memes)))]
        self._reads = audited.model.reads
        self._texts = {bare_text(meme["text"]) for meme in memes if meme["text"]}
        self._by_picture: dict[str | None, list[Kin]] = defaultdict(list)
        for meme, (picture, is_by_ocr) in zip(memes, known, strict=False):
            kin = families.kin_of(picture, None if is_by_ocr else meme["text"])
            self._by_picture[kin.copies].append(kin)
        # An earlier release kept no digests, so its memes go by their texts, or else their ids.
        self._worded = None
        if memes and audited.training_pictures is None:
            self._worded = read_texts(dataset, recipe_for(options), options).memes
            wordless = (meme["id"] for meme in memes if not meme["text"])
            self._ids = {name for each in wordless for name in (each, each.partition("/")[2])}

    def holds(self, row: int, meme: Meme) -> bool:
        """Whether the run learned the dataset's meme at `row`. `meme` may have OCR's text."""
        if self._worded:
            worded = self._worded[row]
            return self.holds_text(worded) if worded.text else worded.id in self._ids
        if "image" not in self._reads and self.holds_text(meme):
            return True
        own = self.kin[row] if "text" in self._reads else self.kin[row]._replace(text=None)
        return any(map(own.is_copy_of, self._by_picture.get(own.copies, ())))

    def holds_text(self, meme: Meme) -> bool:
        return bare_text(_cut(meme.text) or "") in self._texts


def _cut(text: str | None) -> str | None:
    return text and text[:LONGEST_TEXT]
