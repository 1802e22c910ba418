"""The figures of `/metrics`, in Prometheus's form. None of them tells anything of one meme."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from memefuse.pipeline.evaluation.outcome import harmless_classes
from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.serving.watching import Copies, WatchedMemes

log = logging.getLogger(__name__)

SCORING_PATHS = ("/score", "/v1/moderations")
SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 20, 40, 80)
RECENT = 1000  # Memes. Over a server's whole life, a change in the uploads would not show.
FLAGGED, HARMLESS, UNREAD, FAILED, SCORED = "flagged", "harmless", "unread", "failed", "scored"


def outcome_of(prediction: Prediction, classes: Sequence[str]) -> str:
    """What became of a meme. It is merely SCORED by `rank`, or among topics."""
    if prediction.error is not None:
        return FAILED
    if prediction.label is None or not any(harmless := harmless_classes(classes)):
        return UNREAD if prediction.unread else SCORED
    return HARMLESS if harmless[prediction.label] else FLAGGED


class Metrics:
    """A gauge is NaN while its value is unknown."""

    def __init__(self, model: Model, known: WatchedMemes | None) -> None:
        self._model, self._recent, self._has_drifted = model, deque[bool](maxlen=RECENT), False
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="memefuse", registry=self.registry)
        gauge = partial(Gauge, namespace="memefuse", registry=self.registry)
        timer = partial(Histogram, namespace="memefuse", registry=self.registry, buckets=SECONDS)

        self._requests = counter("requests", "Requests. 499 hung up.", ["path", "status"])
        self._seconds = timer("request_seconds", "The latency of scored requests.", ["path"])
        self.open_requests = gauge("open_requests", "Requests that await their answer.")
        self.batch_seconds = timer("batch_seconds", "The time that a batch of memes takes.")
        self._memes = counter("memes", "Memes, by what became of them.", ["outcome"])
        self._flagged = gauge("flagged_share", f"The share flagged, of the last {RECENT} memes.")
        self._drift = gauge("drift", "How far the recent memes lie from the training memes.")
        self._drift_limit = gauge("drift_limit", "The drift that like memes stay under.")
        self._copies = counter("copies", "Memes that were copies of known ones.")
        for outcome in (FLAGGED, HARMLESS, UNREAD, FAILED, SCORED):
            self._memes.labels(outcome)  # So that a rate counts the first one.
        for unknown in (self._flagged, self._drift, self._drift_limit):
            unknown.set(math.nan)
        if known:
            gauge("known_memes", "The number of known memes.").set_function(lambda: known.count)
            stale = gauge("known_stale", "1 if the known memes' files cannot be read now.")
            stale.set_function(lambda: known.is_stale)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        if path in SCORING_PATHS:  # Any other would be a client's own text, and a new series.
            self._requests.labels(path, status).inc()
            if status == 200:
                self._seconds.labels(path).observe(seconds)

    def count_batch(
        self, predictions: Iterable[Prediction], copies: Iterable[Copies | None]
    ) -> None:
        for outcome in (outcome_of(own, self._model.classes) for own in predictions):
            self._memes.labels(outcome).inc()
            if outcome in (FLAGGED, HARMLESS):
                self._recent.append(outcome == FLAGGED)
        if self._recent:
            self._flagged.set(sum(self._recent) / len(self._recent))
        self._copies.inc(sum(map(bool, copies)))
        if (monitor := self._model.drift) and (measured := monitor.measure()):
            self._drift.set(measured[0])
            self._drift_limit.set(measured[1])
            if not self._has_drifted and (warning := monitor.warning()):
                log.warning("%s", warning)
                self._has_drifted = True
            monitor.keep_recent(RECENT)
