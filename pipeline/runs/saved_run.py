"""Reading a run folder, and refusing one that is incomplete or damaged."""

import json
import logging
import mmap
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file

from memefuse.cache.keys import digest_bytes, digest_file
from memefuse.classifiers import HEADS, Head, load_head
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.calibration import calibrate, shift_prior
from memefuse.classifiers.errors import UntrustedTypes
from memefuse.classifiers.metrics import GroundTruth, decide, score
from memefuse.classifiers.state import MODEL_FILE, WEIGHTS_FILE
from memefuse.classifiers.statistics import unsound_metrics
from memefuse.classifiers.thresholds import threshold_figures
from memefuse.pipeline.data.decisions import Question, classes_question, policy_question
from memefuse.pipeline.data.labels import TASK_CLASSES
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.ownership import read_record
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.recipes.plugins import (
    HEAD_GROUP,
    blank_head,
    class_name,
    installed,
    normalise,
)
from memefuse.pipeline.runs.ablation_folder import RECORD_FILE
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.runs.run_folder import (
    FORMAT,
    METRICS_FILE,
    REFERENCE_FILE,
    RUN_FILE,
    TASK_NAME,
    VALIDATION_FILE,
    locked_run,
)
from memefuse.pipeline.runs.stage_records import StageRecord
from memefuse.pipeline.stages.policy import RANK

log = logging.getLogger(__name__)


class OcrRecord(BaseModel):
    extractor: str
    settings: dict[str, Any]
    weights: str | None = None  # Only if it read some training memes.


class RunRecord(BaseModel):
    """What `run.json` holds. Format 1 has no `ocr` and no `digests`."""

    memefuse: str | None = None
    shared: bool = False  # Whether `share` wrote it.
    features: list[str] = Field(min_length=1)
    classes: list[str] = Field(min_length=2)
    threshold: float | None = Field(ge=0, le=1)
    stages: dict[str, StageRecord]
    dataset: dict[str, Any] = {}
    # The share of hateful memes that the calibration, and so every stored probability, assumes.
    # None means the validation split's own share.
    prevalence: float | None = Field(default=None, gt=0, lt=1)
    ocr: OcrRecord | None = None
    question: Question | None = None  # Only if it learned from decision files.
    # The kind of each column of training texts, by the digest of its sample.
    text_columns: dict[str, Literal["transcript", "post"]] = {}
    digests: dict[str, str] = {}
    # Each label's folder, in a run with several. The first is the run's own.
    tasks: dict[str, Annotated[str, Field(pattern=rf"^(\.|{TASK_NAME.pattern})$")]] = {}

    def check_digest(self, path: Path, digest: str) -> None:
        if self.digests.get(path.name, digest) != digest:
            raise damaged(path, "its bytes are not those that were written")


@dataclass(frozen=True)
class SavedRun:
    """A consistent snapshot of a run, which stays valid if the folder is overwritten later."""

    folder: Path
    record: RunRecord
    head: Head
    validation: tuple[Integers, Floats] | None  # Labels, and probabilities (memes, classes).
    # Memory-mapped, since it is large and scoring does not need it.
    reference_file: mmap.mmap | None
    further: Mapping[str, "SavedRun"]  # The runs of its other labels.
    validation_groups: Integers | None  # Not every release stored them.
    metrics: Mapping[str, Any]  # Empty if they cannot be read, since scoring does without.

    @property
    def question(self) -> Question:
        """What its labels answer, and so what its review page asks."""
        record, folder = self.record, self.folder.name
        if record.question:
            return record.question
        if record.tasks or tuple(record.classes) == TASK_CLASSES:
            return Question(next(iter(record.tasks), folder.removeprefix("task-")))
        stage = record.stages.get(RANK.stage) if len(record.classes) == 2 else None
        settings = stage.identity["settings"] if stage else {}
        return policy_question(settings) or classes_question(record.classes)

    def at_prevalence(self, prevalence: float) -> "SavedRun":
        """A copy whose head and validation probabilities are adjusted to this prevalence.

        The run must have a validation split with both classes. The threshold in the record no
        longer applies afterwards.
        """
        assert self.validation is not None
        y, proba = self.validation
        old = self.record.prevalence or float(y.mean())
        return replace(
            self,
            record=self.record.model_copy(update={"prevalence": prevalence}),
            head=self.head.model_copy().shift_prior(old, prevalence),
            validation=(y, calibrate(proba, shift_prior(None, old, prevalence))),
        )

    def figures_at(self, threshold: float | None) -> dict[str, Any] | None:
        """The validation figures. A shared run keeps them for its own threshold alone."""
        if (held := self.validation) is None:
            return self.metrics.get("at_threshold") if threshold == self.record.threshold else None
        truth = GroundTruth.of(held[0], self.validation_groups)
        too_few = unsound_metrics(truth, len(self.record.classes))
        found = {"used": len(held[0]), **score(*held, threshold), "too_few": too_few}
        if prevalence := self.record.prevalence:
            figures = threshold_figures(prevalence, truth, decide(held[1], threshold))
            found["at_prevalence"] = {"prevalence": prevalence, **figures}
        return found

    def reference(self) -> Reference | None:
        if self.reference_file is None:
            return None
        with as_read_errors(file := self.folder / REFERENCE_FILE):
            self.record.check_digest(file, digest_bytes(data := self.reference_file[:]))
            return Reference.load(data)

    def check_classes(self, proba: Floats) -> None:
        """Refuse a record that does not name each column of the model's probabilities."""
        if (named := len(self.record.classes)) != proba.shape[1]:
            cause = f"it names {named} classes, and the model has {proba.shape[1]}"
            raise damaged(self.folder / RUN_FILE, cause)


def read_run(path: str | Path, read_head: Callable[[Path], Head] = load_head) -> SavedRun:
    folder = expand(path).absolute()
    with as_read_errors(folder), locked_run(folder):
        record = _read_record(folder)
        for name in (MODEL_FILE, WEIGHTS_FILE, METRICS_FILE, VALIDATION_FILE):
            with as_read_errors(file := folder / name):
                if file.exists():
                    record.check_digest(file, digest_file(file))
                elif name != VALIDATION_FILE:
                    raise ValueError("it is missing")
        with as_read_errors(folder / MODEL_FILE):
            head = read_head(folder)
        validation = groups = reference = None
        with as_read_errors(file := folder / VALIDATION_FILE):
            if file.exists():
                validation = itemgetter("y", "proba")(arrays := load_file(file))
                groups = arrays.get("groups")
        with as_read_errors(file := folder / REFERENCE_FILE):
            if file.exists() and file.stat().st_size:
                with file.open("rb") as opened:
                    reference = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        further = {n: read_run(folder / p, read_head) for n, p in record.tasks.items() if p != "."}
        metrics = {}
        with suppress(ValueError, TypeError):
            metrics = dict(json.loads((folder / METRICS_FILE).read_bytes()))
    if (trained := metrics.get("classes", record.classes)) != record.classes:
        raise damaged(folder / RUN_FILE, f"the model's classes are {trained}, and not its own")
    run = SavedRun(folder, record, head, validation, reference, further, groups, metrics)
    if validation:
        run.check_classes(validation[1])
    return run


def _read_record(folder: Path) -> RunRecord:
    if not (path := folder / RUN_FILE).is_file():
        is_ablation = (folder / RECORD_FILE).exists()
        cause = (
            "it is an ablation, which keeps no model" if is_ablation else f"it has no {RUN_FILE}"
        )
        raise InputError(f"no run at {folder}: {cause}. Give a folder of `train`.")
    with as_read_errors(path):
        record = RunRecord(**read_record(path, FORMAT) or json.loads(path.read_bytes()))
        if (record.threshold is None) != (len(record.classes) > 2):
            raise ValueError("its threshold does not suit its classes")
    return record


@contextmanager
def as_read_errors(path: Path) -> Iterator[None]:
    """Turn any error in reading `path` into an `InputError` that names the damaged file."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}") from error
    except LookupError as error:
        raise damaged(path, f"{error} is missing or unknown") from error
    except (ValueError, TypeError, AttributeError, RecursionError, SafetensorError) as error:
        raise damaged(path, str(error)) from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"the run is damaged, at {path}: {cause}. Copy it again, or train into a new folder."
    )


def read_head(folder: Path, recipe: Recipe, given: str | None, trust: Collection[str]) -> Head:
    """Load a run's head. Its code is imported only if `given`, the user's `--head`, names it."""
    record = json.loads((folder / MODEL_FILE).read_bytes())
    trained, digest = record["head"], record.get("source_digest")
    if given is not None:
        given = normalise(given, Path(), HEAD_GROUP)
        if class_name(given) != class_name(trained):
            raise InputError(f"--head {given}: the run was trained with the head {trained}.")
    if digest is None or trained in HEADS:
        return load_head(folder)
    if given is None and trained in installed(HEAD_GROUP):
        given = trained
    if given is None and class_name(recipe.default_head) == class_name(trained):
        given = recipe.default_head
    unnamed = InputError(
        f"the run was trained with the head {trained}, and a run folder cannot name code to run. "
        + (
            f"If you trust that code, pass --head {trained}, with its path on this machine."
            if ":" in trained
            else "Install the package that has it."
        )
    )
    if given is None and "saved_with" not in record:
        raise unnamed
    named = None if given is None else blank_head(given)
    if named and named.source_digest != digest:
        log.warning("%s has changed since the run was trained, and so may its scores", given)
    try:
        return load_head(folder, named, trust)
    except UntrustedTypes as error:
        if given is None and not trained.startswith("sklearn."):
            raise unnamed from error
        raise InputError(
            f"{folder}: {error} If you trust them, pass --trust {','.join(error.names)}."
        ) from error
