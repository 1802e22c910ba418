"""The contract that every head keeps, and what all heads over fused vectors share."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from memefuse.classifiers.blocks import Floats, Inputs, Integers, take
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.folds import hold_out
from memefuse.classifiers.fusion import Concatenation

FORMAT = 1
MODEL_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"

Arrays = dict[str, NDArray[Any]]


class Validation(NamedTuple):
    inputs: Inputs
    y: Integers


class Head(BaseModel, ABC):
    """A classifier over named blocks. Its fields are its settings."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    name: ClassVar[str]

    seed: int = Field(default=0, ge=0, lt=2**30)
    seeds: int = Field(default=5, ge=1, le=100)  # Models to average: `seed`, `seed + 1`, ...
    class_weights: bool = True

    @abstractmethod
    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        """Train on classes 0 to K - 1. Any split that the head makes keeps `groups` whole."""

    @abstractmethod
    def predict_seeds(self, inputs: Inputs) -> Floats:
        """Each seed's probabilities, of shape (seeds, memes, classes)."""

    def predict_proba(self, inputs: Inputs) -> Floats:
        """The mean of the seeds' probabilities, of shape (memes, classes)."""
        mean: Floats = self.predict_seeds(inputs).mean(0, dtype=np.float64)
        return mean

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write files whose names start with `model`."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path) -> Self: ...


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


class FusedHead(Head):
    """A head over one fused matrix. A subclass adds `_fit` and `_predict`."""

    stops_early: ClassVar[bool] = True

    fusion: Literal["concat"] = "concat"

    _fuse: Concatenation | None = PrivateAttr(default=None)
    _arrays: Arrays = PrivateAttr(default_factory=dict)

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
        counts = np.bincount(y, minlength=2)
        if not counts.all():
            raise HeadError(f"no training meme has class {counts.argmin()}. Each class needs some.")
        groups = np.arange(len(y)) if groups is None else groups
        if validation is None and self.stops_early:
            kept, held = hold_out(y, groups, self.seed)
            validation = Validation(take(inputs, held), y[held])
            inputs, y, groups = take(inputs, kept), y[kept], groups[kept]
        self._fuse, x = Concatenation.fit(inputs)
        held_out = validation and self._sample(self._fuse(validation.inputs), validation.y)
        self._arrays = self._fit(Task(self._sample(x, y), held_out, groups, len(counts)))
        return self

    def predict_seeds(self, inputs: Inputs) -> Floats:
        return self._predict(self._arrays, self._fitted_fusion()(inputs))

    def save(self, folder: Path) -> None:
        fuse = self._fitted_fusion()
        record = {
            "format": FORMAT,
            "head": self.name,
            "settings": self.model_dump(),
            "widths": fuse.widths,
        }
        arrays = {**self._arrays, "fusion.mean": fuse.mean, "fusion.scale": fuse.scale}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MODEL_FILE).write_text(json.dumps(record, indent=2) + "\n")
        (folder / WEIGHTS_FILE).write_bytes(
            save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        record = json.loads((folder / MODEL_FILE).read_bytes())
        if record["format"] > FORMAT:
            raise HeadError(f"{folder} has model format {record['format']}. Upgrade memefuse.")
        try:
            arrays = load_file(folder / WEIGHTS_FILE)
        except SafetensorError as error:
            raise HeadError(f"{folder / WEIGHTS_FILE} is damaged. Train it again.") from error
        head = cls(**record["settings"])
        mean, scale = arrays.pop("fusion.mean"), arrays.pop("fusion.scale")
        head._fuse, head._arrays = Concatenation(record["widths"], mean, scale), arrays
        return head

    def _sample(self, x: Floats, y: Integers) -> Sample:
        weight = 1 / np.bincount(y)[y] if self.class_weights else np.ones(len(y))
        return Sample(x, y, (weight / weight.mean()).astype(np.float32))

    def _fitted_fusion(self) -> Concatenation:
        if self._fuse is None:
            raise HeadError("the head has not been trained. Call `fit` first.")
        return self._fuse
