"""Scoring the uploads of concurrent requests in batches, in one thread beside the event loop."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.dataset import with_post
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.prediction import Prediction, as_meme
from memefuse.pipeline.serving.metrics import Metrics
from memefuse.pipeline.serving.refusals import Refusal, report_fault
from memefuse.pipeline.serving.watching import Copies, WatchedMemes
from memefuse.pipeline.workers import WORKERS

# All of a batch waits for its last meme. Larger ones are no faster.
LARGEST_BATCH = 32
UPLOAD = "upload"  # Every meme's id. A client's own name for it could reach the log.


class Answer(NamedTuple):
    prediction: Prediction
    copies: dict[str, Copies | None]  # The key `copy_of`, if there are known memes.


class Scorer:
    """A lone meme is scored at once. Those that come meanwhile make the next batch."""

    def __init__(self, model: Model, known: WatchedMemes | None, metrics: Metrics) -> None:
        self.model, self._known, self._metrics = model, known, metrics
        self._thread = ThreadPoolExecutor(1)
        self._waiting: dict[asyncio.Future[Answer | None], tuple[Meme, bool]] = {}
        self._working: asyncio.Task[None] | None = None

    def meme_of(self, picture: bytes | None, post: str | None, text: str | None = None) -> Meme:
        """A request's parts as a meme. An empty `text` is no transcript, as in a dataset."""
        if max(len(post or ""), len(text or "")) > LONGEST_TEXT:
            raise Refusal(413, f"a text has over {LONGEST_TEXT:,} characters. Shorten it.")
        if picture is not None:
            meme = as_meme((picture, text), 0, post)
            return replace(meme, id=UPLOAD, text=meme.text or None)
        if "image" in self.model.reads:
            raise Refusal(
                400,
                "the model reads each meme's picture, and this has none. For text alone, serve a "
                "run that was trained on text alone.",
            )
        return replace(as_meme((None, with_post(text, post) or ""), 0), id=UPLOAD)

    async def score(self, meme: Meme, explain: bool = False) -> Answer:
        """Wait for a meme's turn. If the wait is cancelled before that, it is never scored."""
        self._waiting[future := asyncio.Future[Answer | None]()] = meme, explain
        if not self._working or self._working.done():
            self._working = asyncio.create_task(self._work())
        try:
            answer = await future
        finally:
            self._waiting.pop(future, None)
        if answer is None:
            raise Refusal(500, "the model failed on this meme. The server's log says where.")
        return answer

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            _, explain = next(iter(self._waiting.values()))
            batch = [f for f, (_, own) in self._waiting.items() if own == explain][:LARGEST_BATCH]
            # A meme beyond a full round would keep one core busy and the others idle.
            batch = batch[: len(batch) // WORKERS * WORKERS] or batch
            memes = [self._waiting.pop(future)[0] for future in batch]
            answers = await loop.run_in_executor(self._thread, self._isolate_faults, memes, explain)
            for future, answer in zip(batch, answers, strict=True):
                if not future.cancelled():
                    future.set_result(answer)

    def _isolate_faults(self, memes: Sequence[Meme], explain: bool) -> Sequence[Answer | None]:
        """The memes' answers, with None for one that makes a model raise."""
        try:
            return self._answer(memes, explain)
        except Exception as error:
            if len(memes) == 1:
                report_fault(error)
                return [None]
        return [answer for meme in memes for answer in self._isolate_faults([meme], explain)]

    def _answer(self, memes: Sequence[Meme], explain: bool) -> list[Answer]:
        with self._metrics.batch_seconds.time():
            predictions = self.model.score(memes, explain=explain)
            found = self._known.find(memes) if self._known else None
        self._metrics.count_batch(predictions, found or ())
        return [
            Answer(prediction, {"copy_of": found[row]} if found else {})
            for row, prediction in enumerate(predictions)
        ]
