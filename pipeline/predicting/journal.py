"""The journal of an unfinished `predict` or `rank`, from which the same command goes on."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any, NamedTuple

from memefuse.cache import digest_bytes, digest_json
from memefuse.cache.files import writing_to
from memefuse.cache.memo import stamp_of
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.media.source import InMemory, file_of
from memefuse.pipeline.predicting.prediction import Explanation, Prediction

log = logging.getLogger(__name__)


class Chunk(NamedTuple):
    memes: list[Meme]
    known: Sequence[Prediction | None]  # For each meme, the prediction that a journal has.
    digest: str = ""  # Of the inputs, before they are read.
    drift: Sequence[float] = ()  # What the known memes add to the `DriftMonitor`'s sums.

    @property
    def unscored(self) -> list[Meme]:
        return [meme for meme, known in zip(self.memes, self.known, strict=True) if not known]


class Journal:
    """A line for each chunk of memes: the digest of their inputs, and their predictions.

    Each command writes a file of its own, and only reads an earlier one. So it needs no lock, and
    two commands with one output cannot mix their rows.
    """

    def __init__(self, own: IO[bytes], earlier: IO[bytes] | None, keeps_texts: bool) -> None:
        self._own, self._earlier, self._keeps_texts = own, earlier, keeps_texts

    def recall(self, chunk: Chunk) -> Chunk:
        """The next chunk, with the scores that it got before if its inputs are the same."""
        digest = digest_json([[m.id, m.text, m.post, _stamp(m)] for m in chunk.memes])
        with suppress(ValueError):  # There is no such line, or a kill has cut it short.
            recorded, drift, records = json.loads(self._earlier.readline() if self._earlier else "")
            if recorded == digest:
                pairs = zip(chunk.memes, map(_as_prediction, records), strict=True)
                # A failure may have been the machine's, so that meme is tried again.
                known = [None if p.error else replace(p, image=m.image) for m, p in pairs]
                return Chunk(chunk.memes, known, digest, drift)
        return chunk._replace(digest=digest)

    def add(self, digest: str, drift: list[float], predictions: Sequence[Prediction]) -> None:
        records = [
            vars(own) | {"explanation": own.explanation and asdict(own.explanation)}
            for own in predictions
        ]
        for record in () if self._keeps_texts else records:  # Only whether it has words counts.
            record |= {"text": record["text"] and "?", "post": None, "view": None}
        self._own.write(json.dumps([digest, drift, records], default=str).encode() + b"\n")
        self._own.flush()

    def predictions(self) -> Iterator[Prediction]:
        """All that were added."""
        self._own.seek(0)
        return (_as_prediction(record) for line in self._own for record in json.loads(line)[-1])


@contextmanager
def open_journal(target: Path, job: object, keeps_texts: bool) -> Iterator[Journal]:
    """Keep a hidden journal beside an output, until the block ends well.

    `job` is all else that the rows depend on. An earlier journal of another job is not read.
    """
    folder, start = target.parent, f".memefuse-{digest_json(target.name)[:8]}-"
    prefix = f"{start}{digest_json([job, keeps_texts])[:16]}-"
    folder.mkdir(parents=True, exist_ok=True)
    with writing_to(folder), ExitStack() as stack:
        earlier = None
        with suppress(ValueError, OSError):  # There is none, or it is another user's.
            *others, longest = sorted(folder.glob(f"{prefix}*.partial"), key=os.path.getsize)
            earlier = stack.enter_context(longest.open("rb"))
            _remove(others)
            log.info("%s: going on from the rows that this command wrote before", target.name)
        own = stack.enter_context(
            NamedTemporaryFile(suffix=".partial", prefix=prefix, dir=folder, delete=False)
        )
        try:
            yield Journal(own.file, earlier, keeps_texts)
        finally:
            if not own.tell():
                Path(own.name).unlink(missing_ok=True)
    _remove(folder.glob(f"{start}*.partial"))


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _stamp(meme: Meme) -> str | None:
    """A string that changes whenever the meme's picture does."""
    if isinstance(meme.image, InMemory):
        return digest_bytes(meme.image.data)
    with suppress(OSError, ValueError):
        if meme.image and (file := file_of(meme.image)):
            return f"{meme.image} {stamp_of(file.stat())}"
    return None


def _as_prediction(record: dict[str, Any]) -> Prediction:
    record["explanation"] = record["explanation"] and Explanation(**record["explanation"])
    return Prediction(**record)
