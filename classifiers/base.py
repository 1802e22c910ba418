"""The contract that every head keeps, and what all heads over fused vectors share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, cast, get_origin

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from memefuse.classifiers.blocks import Floats, Inputs, Integers, Labels, take
from memefuse.classifiers.calibration import Calibration, calibrate, fit_calibration, shift_prior
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.folds import hold_out
from memefuse.classifiers.fusion import FUSIONS, Concatenation

FORMAT = 2
MODEL_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"

Arrays = dict[str, NDArray[Any]]


class Validation(NamedTuple):
    inputs: Inputs
    y: Integers


@dataclass(frozen=True)
class Sample:
    """Fused rows, with their classes and the weight of each in the loss."""

    x: Floats
    y: Integers
    weight: Floats


@dataclass(frozen=True)
class Task:
    train: Sample
    validation: Sample | None  # Never None for a head that stops early.
    groups: Integers
    classes: int
    widths: Sequence[int] = ()  # Of each feature's run of columns.
    second: Integers | None = None  # Each training row's second label, or -1.

    def columns(self, span: slice) -> "Task":
        """The same task with one feature."""

        def narrow(sample: Sample) -> Sample:
            return replace(sample, x=np.ascontiguousarray(sample.x[:, span]))

        train, held = narrow(self.train), self.validation and narrow(self.validation)
        return replace(self, train=train, validation=held, widths=[train.x.shape[1]])


@dataclass(frozen=True)
class Bench:
    """What a head that fine-tunes works with, and that is none of its settings."""

    device: str = "cpu"
    # By role. Given a limit on tokens, each loads a transformers model and its tokenizer's JSON.
    backbones: Mapping[str, Callable[[int], tuple[Any, str]]] = field(default_factory=dict)
    # Wraps an epoch's batches in a progress bar of this name.
    show: Callable[[str, Sequence[Any]], Iterable[Any]] | None = None


class _ClassName:
    def __get__(self, instance: object, owner: type) -> str:
        return owner.__name__


class Head(BaseModel, ABC):
    """A classifier over named blocks. Its fields are its settings."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    name: ClassVar[str] = cast(str, _ClassName())  # Unless a subclass sets one.
    # Raise it when the same settings would give other predictions, so that ablations train again.
    version: ClassVar[int] = 1
    reads_text: ClassVar[bool] = False  # If so, it always gets the block RAW_TEXT.
    reads_features: ClassVar[bool] = True
    reads_captions: ClassVar[bool] = False
    reads_sequences: ClassVar[bool] = False  # Position by position, and not as their mean.
    # Whether it trains a pretrained model, on the device. Its epochs are then shown, and its
    # learning rate rises and falls over them all.
    fine_tunes: ClassVar[bool] = False
    chooses_on_validation: ClassVar[bool] = False  # Which flatters its score there.
    fusions: ClassVar[tuple[str, ...]] = ("concat",)

    seed: int = Field(default=0, ge=0, lt=2**30)
    seeds: int = Field(default=5, ge=1, le=100)  # Models to average: `seed`, `seed + 1`, ...
    class_weights: bool = True
    fusion: str = "concat"

    # All that training found: what JSON can hold, and arrays. `fit` replaces both.
    _facts: dict[str, Any] = PrivateAttr(default_factory=dict)
    _arrays: Arrays = PrivateAttr(default_factory=dict)
    _bench: Bench = PrivateAttr(default_factory=Bench)
    _source: tuple[str, str] | None = PrivateAttr(None)

    @field_validator("*", mode="before")
    @classmethod
    def _list_as_tuple(cls, value: Any, info: ValidationInfo) -> Any:
        """A recipe and a saved head can only hold a list."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        return (
            tuple(value) if isinstance(value, list) and get_origin(annotation) is tuple else value
        )

    @field_validator("fusion")
    @classmethod
    def _check_fusion(cls, fusion: str) -> str:
        if fusion in cls.fusions:
            return fusion
        unknown = f"there is no fusion {fusion!r}. Choose from {', '.join(FUSIONS)}"
        reason = cls._why_not(fusion) if fusion in FUSIONS else unknown
        raise PydanticCustomError("fusion", "{reason}", {"reason": reason})

    @classmethod
    def _why_not(cls, fusion: str) -> str:
        if not cls.reads_features:
            return "it reads the text alone, and so has nothing to fuse"
        if "late" in cls.fusions and "gated" not in cls.fusions:
            return f"{fusion} fusion has weights, which this head cannot learn. Use the mlp head"
        return f"its network has {' or '.join(cls.fusions)} fusion built in. Use the mlp head"

    def set_source(self, full_name: str, digest: str) -> Self:
        """Note how the user named a head that is not built in, and the digest of its code."""
        self._source = full_name, digest
        return self

    @property
    def full_name(self) -> str:
        """What `--head` takes for it."""
        return self._source[0] if self._source else self.name

    @property
    def source_digest(self) -> str | None:
        return self._source[1] if self._source else None

    @property
    def gets_text(self) -> bool:
        """Whether its inputs have the block RAW_TEXT."""
        return self.reads_text

    def forgo_text(self) -> None:
        """Do without RAW_TEXT, if it can. It is told so where no feature reads the meme's text."""

    @property
    def choices(self) -> dict[str, Any] | None:
        """What it chose for itself in training, if that is worth a place among the metrics."""
        return None

    @property
    def cautions(self) -> list[str]:
        """What its training found that the user should be warned of."""
        return []

    @property
    def feature_weights(self) -> dict[str, float] | None:
        """Each feature's share, if it learned how much each is worth. They add up to 1."""
        return self._facts.get("feature_weights")

    @property
    def before_refit(self) -> "Head":
        """What scores the validation rows, for a head that in the end trained on them too."""
        return self

    def settings_in_effect(self, features: int) -> dict[str, Any]:
        """What decides its model on so many features, by which an ablation knows its own work."""
        return self.model_dump(exclude_none=True)

    def second_label(self) -> str | None:
        """The manifest's column that it wants in training, as a block of `Labels`."""
        return None

    def needs(self) -> list[str]:
        """The features that it always reads, as STAGE.COLUMN."""
        return []

    def backbones(self, features: Sequence[str]) -> dict[str, str]:
        """For each role, the stage whose pretrained model it trains on these features."""
        return {}

    def regions_for(self, role: str) -> str | None:
        """The stage whose regions it gives to the pretrained model in this role."""
        return None

    def check(self, features: Sequence[str]) -> None:
        """Refuse settings that suit neither these features nor its models, before any long work."""

    def equip(self, bench: Bench) -> Self:
        self._bench = bench
        return self

    @abstractmethod
    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        """Train on classes 0 to K - 1. Any split that the head makes keeps `groups` whole."""

    def fit_rows(
        self, inputs: Inputs, y: Integers, groups: Integers, kept: Integers, held: Integers
    ) -> Self:
        """Train on the rows `kept`, with the rows `held` for validation."""
        validation = Validation(take(inputs, held), y[held])
        return self.fit(take(inputs, kept), y[kept], validation, groups[kept])

    @abstractmethod
    def predict_seeds(self, inputs: Inputs) -> Floats:
        """Each seed's probabilities, of shape (seeds, memes, classes)."""

    def predict_proba(self, inputs: Inputs) -> Floats:
        """The model's probabilities, of shape (memes, classes)."""
        return self.join_seeds(self.predict_seeds(inputs))

    def join_seeds(self, seeds: Floats) -> Floats:
        """The mean of the seeds' probabilities, calibrated if the head has been."""
        return calibrate(mean_of_seeds(seeds), self.calibration)

    def calibrate(self, y: Integers, proba: Floats) -> Self:
        """Learn from held-out memes' classes, and from its probabilities for them until now."""
        self._facts = {**self._facts, "calibration": fit_calibration(y, proba)}
        return self

    def shift_prior(self, old: float, new: float) -> Self:
        """Give probabilities for the hateful share `new`, where they were for `old`."""
        self._facts = {**self._facts, "calibration": shift_prior(self.calibration, old, new)}
        return self

    @property
    def calibration(self) -> Calibration | None:
        return self._facts.get("calibration")

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """All of a trained head: what JSON can hold, and arrays."""
        arrays = {name: np.ascontiguousarray(a) for name, a in self._fitted_arrays().items()}
        record = {"head": self.full_name, "settings": self.model_dump()}
        source = {"source_digest": self.source_digest} if self._source else {}
        return {**record, **source, **self._facts}, arrays

    @classmethod
    def from_state(cls, record: dict[str, Any], arrays: Arrays) -> Self:
        head = cls(**record["settings"])
        head._facts = {name: fact for name, fact in record.items() if name != "settings"}
        head._arrays = arrays
        if digest := record.get("source_digest"):
            head.set_source(record["head"], digest)
        return head

    def save(self, folder: Path) -> None:
        """Write files whose names start with `model`."""
        record, arrays = self.state()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MODEL_FILE).write_text(json.dumps({"format": FORMAT, **record}, indent=2) + "\n")
        (folder / WEIGHTS_FILE).write_bytes(save(arrays))

    @classmethod
    def load(cls, folder: Path) -> Self:
        record = json.loads((folder / MODEL_FILE).read_bytes())
        if (version := record.pop("format")) > FORMAT:
            raise HeadError(f"{folder} has model format {version}. Upgrade memefuse.")
        try:
            return cls.from_state(record, load_file(folder / WEIGHTS_FILE))
        except SafetensorError as error:
            raise HeadError(f"{folder / WEIGHTS_FILE} is damaged. Train it again.") from error

    def _fitted_arrays(self) -> Arrays:
        if not self._arrays:
            raise HeadError("the head has not been trained. Call `fit` first.")
        return self._arrays

    def _count_classes(self, y: Integers) -> int:
        counts = np.bincount(y, minlength=2)
        if not counts.all():
            raise HeadError(f"no training meme has class {counts.argmin()}. Each class needs some.")
        return len(counts)

    def _hold_out(
        self, inputs: Inputs, y: Integers, groups: Integers | None
    ) -> tuple[Inputs, Integers, Integers, Validation]:
        groups = np.arange(len(y)) if groups is None else groups
        kept, held = hold_out(y, groups, self.seed)
        return take(inputs, kept), y[kept], groups[kept], Validation(take(inputs, held), y[held])

    def _weigh(self, y: Integers) -> Floats:
        weight = 1 / np.bincount(y)[y] if self.class_weights else np.ones(len(y))
        return np.asarray(weight / weight.mean(), np.float32)

    def _sample(self, x: Floats, y: Integers) -> Sample:
        return Sample(x, y, self._weigh(y))

    def _keep_scaling(self, fuse: Concatenation) -> None:
        self._facts["widths"] = fuse.widths
        self._arrays |= {"fusion.mean": fuse.mean, "fusion.scale": fuse.scale}

    def _scaling(self) -> Concatenation:
        arrays = self._fitted_arrays()
        return Concatenation(self._facts["widths"], arrays["fusion.mean"], arrays["fusion.scale"])


class FusedHead(Head):
    """A head over one fused matrix. A subclass adds `_fit` and `_predict`."""

    fusions: ClassVar[tuple[str, ...]] = ("concat", "late")
    stops_early: ClassVar[bool] = True

    @abstractmethod
    def _fit(self, task: Task) -> Arrays:
        """Train, and return all that `_predict` needs."""

    @abstractmethod
    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        """Shape (seeds, memes, classes)."""

    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        classes = self._count_classes(y)
        groups = np.arange(len(y)) if groups is None else groups
        if validation is None and self.stops_early:
            inputs, y, groups, validation = self._hold_out(inputs, y, groups)
        fuse, x = Concatenation.fit(inputs)
        self.check(list(fuse.widths))
        self._facts, self._arrays = {"widths": fuse.widths}, {}
        if (shares := self._weigh_features(x, fuse.widths, y, groups)) is not None:
            fuse, factors = fuse.weighted(shares)
            x *= factors
            self._facts["feature_weights"] = dict(zip(fuse.widths, shares.tolist(), strict=True))
        held_out = validation and self._sample(fuse(validation.inputs), validation.y)
        second = next((b.values for b in inputs.values() if isinstance(b, Labels)), None)
        if second is not None and second.max() < 1:
            raise HeadError(
                f"{self.second_label()!r} has fewer than two values among training memes."
            )
        task = Task(self._sample(x, y), held_out, groups, classes, [*fuse.widths.values()], second)
        for prefix, span in self._parts().items():
            fitted = self._fit(task.columns(span) if prefix else task)
            self._arrays |= {prefix + name: array for name, array in fitted.items()}
        self._keep_scaling(fuse)
        return self

    def predict_seeds(self, inputs: Inputs) -> Floats:
        x, parts = self._scaling()(inputs), self._parts().items()
        votes = [self._predict(under(self._arrays, prefix), x[:, span]) for prefix, span in parts]
        mean: Floats = np.mean(votes, 0)
        return mean

    def check(self, features: Sequence[str]) -> None:
        if self.fusion != "concat" and len(features) == 1:
            raise HeadError(f"{self.fusion} fusion joins several features, and there is only one.")

    def _weigh_features(
        self, x: Floats, widths: Mapping[str, int], y: Integers, groups: Integers
    ) -> Floats | None:
        """Each feature's share of the variance, or None if all columns count the same."""
        return None

    def _parts(self) -> dict[str, slice]:
        """The columns of each model, by the prefix of its arrays. Late fusion has one a feature."""
        if self.fusion != "late":
            return {"": slice(None)}
        ends = pairwise(accumulate(self._facts["widths"].values(), initial=0))
        return {f"part{index}/": slice(*span) for index, span in enumerate(ends)}


def mean_of_seeds(seeds: Floats) -> Floats:
    """From (seeds, memes, classes) to (memes, classes)."""
    mean: Floats = seeds.mean(0, dtype=np.float64)
    return mean


def under(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays whose names start with a prefix, by the rest of their names."""
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def pack_json(value: object) -> NDArray[np.uint8]:
    """For what is too long for `model.json`, which people read."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack_json(packed: NDArray[np.uint8]) -> Any:
    return json.loads(packed.tobytes())
