"""Falling back on an earlier release's cached rows, for pictures that are now decoded differently.

They are used where a stage cannot run, as on a machine with a copied cache and no weights.
"""

from collections.abc import Callable, Collection, Mapping

from memefuse.features.imported_vectors import ImportedVectors
from memefuse.pipeline.stages.inputs import Digests, Keys, Unreadable, digest_texts
from memefuse.pipeline.stages.stage import Stage

NO_EARLIER_ROW = Unreadable("it has no earlier row")


class LegacyRows:
    def __init__(self, digests: Digests) -> None:
        self._digests = digests
        # Returns the texts that OCR gave in that release, by row.
        self.read_ocr: Callable[[], Mapping[int, str | Unreadable]] = dict

    def fallback_keys(self, stage: Stage, keys: Keys, columns: Collection[str]) -> Keys | None:
        """The keys, each uncached one replaced by its earlier key. None if that is uncached too."""
        if not (lacked := _uncached(stage, keys, columns)):
            return keys
        pairs = zip(keys, self._keys(stage), strict=True)
        served = [earlier if key in lacked else key for key, earlier in pairs]
        return None if NO_EARLIER_ROW in served or _uncached(stage, served, columns) else served

    def texts(self, stage: Stage, column: str) -> list[str | Unreadable]:
        keys = self._keys(stage)
        texts = stage.read_stored(keys, column)
        return [texts.get(key, NO_EARLIER_ROW) if isinstance(key, str) else key for key in keys]

    def _keys(self, stage: Stage) -> Keys:
        """The earlier keys: from each picture's unmarked digest, through the upstream stages."""
        if isinstance(stage.extractor, ImportedVectors):
            return self._digests.keys_for(stage.extractor)
        given = {
            part: digest_texts(self.texts(source, column)) if part == "text" else self._keys(source)
            for part, (source, column) in stage.sources.items()
        }
        if stage.extractor.reads_own("text"):
            read = self.read_ocr()
            digests = dict(zip(read, digest_texts([*read.values()]), strict=True))
            given["text"] = [digests.get(row, own) for row, own in enumerate(self._digests.text)]
        failures = stage.store.failures
        failed: dict[object, Unreadable] = {
            key: Unreadable(f"stage {stage.name} could not use it when the cache was filled")
            for key in stage.store.missing(failures, stage.extractor.outputs)
        }
        return [failed.get(key, key) for key in self._digests.keys(stage.extractor.reads, given)]


def _uncached(stage: Stage, keys: Keys, columns: Collection[str]) -> set[object]:
    missing = stage.store.missing((key for key in keys if isinstance(key, str)), columns)
    return {key for key in missing if key not in stage.store.failures}
