"""`Model`: a plan and a head, loaded once to score any number of memes."""

import logging
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from memefuse.cache import digest_json
from memefuse.cache.files import ReadOnlyPath
from memefuse.cache.memo import stamp_of
from memefuse.classifiers import Inputs, take
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.views import Views
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.dataset import column_of
from memefuse.pipeline.data.decisions import Question
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.data.media.decoders import stop_workers
from memefuse.pipeline.data.media.source import fetch, in_chunks, take_chunk
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.evaluation.inputs import read_views
from memefuse.pipeline.options import EXACT, Options, cache_root
from memefuse.pipeline.predicting.drift import DriftMonitor
from memefuse.pipeline.predicting.prediction import (
    Bytes,
    Explanation,
    MemeInput,
    PictureInput,
    Prediction,
    Upload,
    as_meme,
)
from memefuse.pipeline.predicting.words import Words, weigh_words
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.stages.cached import run_cached
from memefuse.pipeline.stages.encoders import Encoders
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.fill import warnings_of
from memefuse.pipeline.stages.job import Compute, Output
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.ocr import describe_illegible
from memefuse.pipeline.stages.plan import Plan
from memefuse.pipeline.stages.posts import Posts
from memefuse.pipeline.stages.run import StageError
from memefuse.pipeline.stages.views import describe_view

log = logging.getLogger(__name__)

LARGEST_CHUNK = 256

Fields = dict[str, Any]  # The fields of a `Prediction` that the head gives.


def chunk_sizes() -> Iterator[int]:
    """The first chunks of memes are small, so that scores appear at once."""
    return chain((8, 16, 32, 64, 128), repeat(LARGEST_CHUNK))


def open_cache(options: Options, write_cache: bool) -> Path:
    root = cache_root(options.cache)
    return root if write_cache else ReadOnlyPath(root)


class Model(ABC):
    """A trained run that scores new memes. Get one from `load_model`.

    Each stage's weights load when a meme first needs them, or in `warm_up`, and then stay in
    memory. Several threads may call one model. They take turns, since a call uses every core.

    Attributes:
        folder: The run folder.
        classes: The names of the classes. With two, the second is the hateful one.
        threshold: The probability at or above which a meme is labelled hateful. None with more than
            two classes, where the likeliest class is predicted.
        prevalence: The share of hateful memes that the probabilities are adjusted to, or None if
            they are calibrated for the validation split's own share.
        question: What its labels answer: a `name`, and the `rules` if it is a policy.
        options: The options that it was loaded with.
        write_cache: Whether it adds new memes' features and OCR text to the cache.
        reads: The parts of a meme that the score depends on, out of "image" and "text".
        tasks: The class names of each label, in a run with several labels. Otherwise it is empty.
            The other attributes describe the first label.
        validation: The metrics at this threshold on the validation split, or None if the run lacks
            it. `used` is the number of memes, and `too_few` lists the metrics that rest on too few
            of them. With a prevalence, `at_prevalence` has the precision and the recall at that
            share of hateful memes. A shared run has them only at its own threshold.
        notes: Counts of what the stages have noted so far, such as texts that were truncated.
    """

    folder: Path
    classes: tuple[str, ...] = BINARY_CLASSES
    threshold: float | None = None
    prevalence: float | None = None
    validation: dict[str, Any] | None = None
    is_ranking = False  # If so, its `proba` only orders memes, and it gives no label.
    drift: DriftMonitor | None = None
    _gets_text = False  # Whether the head is given the text itself.

    def __init__(
        self,
        plan: Plan,
        question: Question,
        options: Options,
        write_cache: bool,
        exact: bool = False,
    ) -> None:
        self.question, self.options, self.write_cache = question, options, write_cache
        needs = {"image": plan.reads("image"), "text": plan.reads_text}
        self.reads = tuple(part for part, is_needed in needs.items() if is_needed)
        self.imports = [name for name, stage in plan.stages.items() if stage.why_not_imported]
        self.tasks: dict[str, tuple[str, ...]] = {}
        self.notes: Counter[str] = Counter()
        # With `exact`, only new rows must be, since the cache may be all that this machine has.
        self._computing = replace(options, precision=EXACT) if exact else options
        self._plan, self._encoders, self._turn = plan, Encoders(self._computing), threading.Lock()
        ocr = plan.ocr.recipe if plan.ocr else None
        self._posts = Posts(ocr, open_cache(options, write_cache), options)
        self._warned: set[str] = set()  # The stages that have had their one warning.
        self._marks_words = plan.reads_text
        # The decoders are forks, which would keep the weights in memory.
        weakref.finalize(self, stop_workers)

    @as_input_errors()
    def score(
        self, memes: Dataset | Iterable[MemeInput], *, explain: bool = False
    ) -> list[Prediction]:
        """Score some memes together, which is faster than one by one.

        Args:
            memes: A `Dataset`, or any iterable of pictures, (picture, text) pairs or `Meme`
                objects. A picture is a path, the bytes of an image file, or a PIL image. If a meme
                has no text and the run uses text, OCR reads it from the picture.
            explain: Also fill in each prediction's `explanation`.

        Returns:
            A prediction for each meme, in order. One that failed has an `error` and no score.

        Raises:
            InputError: If `memes` is a single picture, an item has the wrong type, or a stage's
                weights cannot be loaded.
        """
        predictions = []
        each = map(self._with_post, _each_meme(memes))
        fetched = ((meme, meme.image and fetch(meme.image)) for meme in each)
        for chunk in in_chunks(fetched, itemgetter(1), LARGEST_CHUNK):
            with self._turn:
                scored = self._score([replace(meme, image=image) for meme, image in chunk], explain)
            for (meme, _), prediction in zip(chunk, scored, strict=True):
                image = None if isinstance(meme.image, Upload) else meme.image
                predictions.append(replace(prediction, image=image))
        return predictions

    def predict(
        self,
        image: PictureInput | None = None,
        text: str | None = None,
        *,
        post: str | None = None,
        explain: bool = False,
    ) -> Prediction:
        """Score one meme.

        Args:
            image: The picture, as a path, the bytes of an image file, or a PIL image. It may be
                None if the run reads only text.
            text: The words on the picture. If it is None and the run uses text, OCR reads them.
            post: The text that the picture was posted with, which is read beside those words.
            explain: Also fill in the prediction's `explanation`.

        Returns:
            The prediction. If the meme could not be scored, it has an `error` and no score.

        Raises:
            InputError: If an argument has the wrong type, or a stage's weights cannot be loaded.
        """
        return self.score([as_meme((image, text), 0, post)], explain=explain)[0]

    def predict_many(
        self, memes: Dataset | Iterable[MemeInput], *, explain: bool = False
    ) -> Iterator[Prediction]:
        """Score any number of memes lazily, holding at most 256 at a time.

        Args:
            memes: As for `score`.
            explain: Also fill in each prediction's `explanation`.

        Yields:
            A prediction for each meme, in order. One that failed has an `error` and no score.

        Raises:
            InputError: As `score` does.
        """
        waiting, sizes = _each_meme(memes), chunk_sizes()
        while chunk := take_chunk(waiting, attrgetter("image"), next(sizes)):
            yield from self.score(chunk, explain=explain)

    @as_input_errors()
    def warm_up(self) -> None:
        """Load every model, OCR's too, and try them on made-up memes that are not kept or counted.

        Raises:
            InputError: If a stage's weights cannot be loaded.
        """
        # A lone meme runs on all cores, and each of a batch on one, in other sessions and threads.
        batches = [["warm up"], ["once", "again"]]
        with self._turn:
            for name, stage in self._plan.stages.items():
                if name not in self.imports:
                    self._encoders.load(stage, self._plan.sequences(name))
            for texts in batches:
                memes = [as_meme((_lettered(t), None if self._plan.ocr else t), 0) for t in texts]
                done = run_cached(self._plan, HashedMemes(memes), self._encoders.in_memory)
                if 0 not in done.failures:  # It has no imported features.
                    self._answers(self._read(done, [0], memes[:1])[0], [False])
            self.drift_warning()  # It reads the training memes.

    def describe_threshold(self) -> str | None:
        """Describe the threshold, and how it performed on the run's validation split.

        Returns:
            The sentences that `memefuse predict` prints, or None with more than two classes.
        """
        return None

    def drift_warning(self) -> str | None:
        """Check whether the memes scored so far, as a set, are unlike the training memes.

        Returns:
            The warning that `memefuse predict` prints, or None if no drift is found. It is also
            None until 20 distinct memes have been scored, and for a run that holds fewer than 10
            training memes or lacks `training.safetensors`.
        """
        return self.drift.warning() if self.drift else None

    def _with_post(self, meme: Meme) -> Meme:
        """The meme with its text as its post, if its column holds posts."""
        if not ("text" in self.reads and column_of(meme)):
            return meme
        with self._turn:
            return self._posts.separate(meme)

    def _prefetch(self, memes: Sequence[Meme], compute: Compute) -> None:
        """Have `compute` put these memes' features in the cache, ahead of scoring them."""
        hashed = HashedMemes([self._as_read(meme) for meme in memes])
        with self._turn:
            run_cached(self._plan, hashed, compute, verify=False)

    def _identity(self) -> list[object]:
        """Values that change whenever a meme's score would."""
        stages = [
            [stage.store.folder.name, stage.store.exact] for stage in self._plan.stages.values()
        ]
        stamps = [stamp_of(file.stat()) for file in self._files() if file.exists()]
        ocr = self._plan.ocr if self._plan.reads_text else None
        return [stages, stamps, ocr and ocr.identity()]

    @abstractmethod
    def _files(self) -> list[Path]:
        """The files that it was loaded from."""

    @abstractmethod
    def _answers(self, views: Views, is_unread: Sequence[bool]) -> tuple[list[Fields], Integers]:
        """The head's answer for each meme, and which of the views counted most in it."""

    @abstractmethod
    def _scores_like(self, answer: Fields, inputs: Inputs) -> Floats:
        """For each view, the quantity that is this answer's `proba`."""

    def _explain(
        self, done: Extraction, rows: list[int], inputs: Inputs, answers: list[Fields]
    ) -> list[Explanation]:
        """Each meme's explanation, without its words."""
        return [Explanation() for _ in rows]

    def _as_read(self, meme: Meme) -> Meme:
        """The meme as the stages get it."""
        return meme

    def _score(self, memes: list[Meme], explain: bool) -> list[Prediction]:
        done = self._extract(memes)
        rows = [row for row in range(len(memes)) if row not in done.failures]
        answers = dict(
            zip(rows, self._judge(done, rows, memes, explain) if rows else (), strict=True)
        )
        predictions = []
        for row, meme in enumerate(memes):
            text = done.texts.get(row, meme.text)
            source = OCR if row in done.texts else None if text is None else "given"
            blank = Prediction(meme.id, None, None, None, None, None, text, source, post=meme.post)
            predictions.append(replace(blank, **answers.get(row) or {"error": done.failures[row]}))
        return predictions

    def _judge(
        self, done: Extraction, rows: list[int], memes: list[Meme], explain: bool
    ) -> list[Fields]:
        """The answers for the memes in these rows, with the view that counted most in each."""
        views, view_rows = self._read(done, rows, [memes[row] for row in rows])
        answers, highest = self._answers(views, [row in done.unread for row in rows])
        if self.drift:
            self.drift.add(take(views.inputs, np.arange(len(rows))))
        shown = [view_rows[at] for at in highest]
        for at, (row, answer) in enumerate(zip(rows, answers, strict=True)):
            answer["unread"] = done.unread.get(row)
            if len(own := np.flatnonzero(views.owners == at)) > 1:
                answer["view"] = describe_view(
                    done.views[shown[at]], [done.views[view_rows[n]] for n in own]
                )
        explanations = (
            self._explain(done, shown, take(views.inputs, highest), answers) if explain else []
        )
        for row, answer, explanation in zip(shown, answers, explanations, strict=False):
            text = done.views[row].text if row in done.views else memes[row].text
            explanation.words = self._words(
                done, row, text if isinstance(text, str) else "", answer
            )
            answer["explanation"] = explanation
        return answers

    def _extract(self, memes: list[Meme]) -> Extraction:
        compute: Compute = self._encoders.in_memory
        memo = None
        if self.write_cache:  # The memo also lets `cache forget` find a picture that was deleted.
            chunk = Path(digest_json([str(meme.image) for meme in memes]))
            memo, compute = (cache_root(self.options.cache), chunk), self._encoders.to_cache
        hashed = HashedMemes([*map(self._as_read, memes)], memo)
        return run_cached(self._plan, hashed, compute, self._watch)

    def _watch(self, output: Output) -> None:
        self.notes = self.notes + output.work.notes  # A new one, as other threads may be reading.
        if (name := output.stage.name) in self._warned:
            return
        # That OCR found no words in a few memes says nothing.
        found = [output.warning, describe_illegible(output)] if name == OCR else warnings_of(output)
        for warning in filter(None, found):
            log.warning("%s: %s (among %d memes just read)", name, warning, output.count)
            self._warned.add(name)

    def _read(
        self, done: Extraction, rows: list[int], memes: list[Meme]
    ) -> tuple[Views, list[int]]:
        return read_views(done, rows, memes if self._gets_text else None)

    def _words(self, done: Extraction, row: int, text: str, answer: Fields) -> Words | None:
        def score(reworded: Extraction, memes: list[Meme]) -> Floats:
            views, _ = self._read(reworded, [*range(len(memes))], memes)
            return self._scores_like(answer, views.inputs)

        if not self._marks_words:
            return None
        try:
            return weigh_words(self._plan, self._encoders.in_memory, done, row, text, score)
        except StageError as error:
            log.warning("no words are marked, since that takes the text models: %s", error)
            self._marks_words = False
            return None


def _lettered(words: str) -> Image.Image:
    picture = Image.new("RGB", (320, 240), "white")
    ImageDraw.Draw(picture).text((40, 90), words, "black", font_size=48)
    return picture


def _each_meme(memes: Dataset | Iterable[MemeInput]) -> Iterator[Meme]:
    if isinstance(memes, str | os.PathLike | Bytes | Image.Image):
        raise InputError(f"give a list of pictures, and not the one picture {str(memes)[:80]}.")
    each = memes.memes if isinstance(memes, Dataset) else memes
    return (as_meme(given, number) for number, given in enumerate(each))
