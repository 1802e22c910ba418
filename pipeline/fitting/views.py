"""A caption corpus's decoder inputs, in a memory-mapped file, since COCO's exceed memory."""

from collections.abc import Sequence
from typing import IO

import numpy as np

from memefuse.features.captions import Captioner
from memefuse.features.captions.views import View
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.stages.extract import CachedFeatures
from memefuse.pipeline.workers import progress_bar

PIECE = 256


class Views:
    """Call it with a picture's row to get the decoder's input for that picture."""

    def __init__(
        self, captioner: Captioner, cached: CachedFeatures, rows: Sequence[int], file: IO[bytes]
    ) -> None:
        sources = {part: Feature(*name.split(".")) for part, name in captioner.sources().items()}
        self._summaries = {}
        self._spans: dict[int, slice] = {}
        end = 0
        with progress_bar("reading features", len(rows), "picture", delay=2, leave=False) as bar:
            for start in range(0, len(rows), PIECE):
                piece = rows[start : start + PIECE]
                columns = {part: cached.read(feature, piece) for part, feature in sources.items()}
                for position, row in enumerate(piece):
                    view = captioner.view({part: c[position] for part, c in columns.items()})
                    file.write(view.parts.tobytes())
                    self._summaries[row] = view.summary
                    self._spans[row] = slice(end, end := end + len(view.parts))
                bar.update(len(piece))
        file.flush()
        self._parts = np.memmap(file, view.parts.dtype, "r").reshape(end, -1)

    def __call__(self, row: int) -> View:
        return View(self._summaries[row], self._parts[self._spans[row]])
