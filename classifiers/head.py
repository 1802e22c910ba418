"""`Head`, the base class of all classifiers, with what one needs and what it reports."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from memefuse.classifiers.blocks import CAPTION, Floats, Inputs, Integers, take, without
from memefuse.classifiers.calibration import Calibration, calibrate, fit_calibration, shift_prior
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.fusion import FUSIONS
from memefuse.classifiers.hate_prior import HATE_TEXT, HatePrior, apply_prior
from memefuse.classifiers.state import Arrays, read_state, write_state
from memefuse.classifiers.views import Views, log_odds_of_harm

CAPTION_ENCODER = "caption_encoder"  # The role of a pretrained model that reads only captions.
# The arrays of built-in heads that tell of single training memes, and what each holds. Only
# earlier releases wrote the last two.
MEMORIES = {
    "support": "the features and labels of its training memes",
    "memory": "the features and labels of its training memes",
    "ngrams": "rare n-grams of its training texts, which can spell out a name or a number",
    "words": "rare words of its training texts, which can be names or numbers",
}
# With fewer groups in a class, any head's weights point almost straight at those memes.
FEWEST_IN_CLASS = 3
# What `Head.needs` replaced. A head that still set them would train on the wrong inputs.
OLD_FLAGS = {f"reads_{kind}" for kind in ("text", "features", "captions", "sequences")}
OLD_FLAGS |= {"gets_text", "fine_tunes", "chooses_on_validation"}
OLD_METHODS = ("needs", "second_label", "backbones", "regions_for")


class Validation(NamedTuple):
    """The validation set, which a head uses for early stopping or model selection.

    Attributes:
        inputs: Its feature blocks, with the same names as in training.
        y: Its class indices, of shape (memes,).
    """

    inputs: Inputs
    y: Integers


@dataclass(frozen=True)
class FineTuningContext:
    """What a fine-tuning head needs at run time, apart from its settings. It is never saved.

    Attributes:
        device: The torch device to train and predict on.
        backbones: A loader for each role that `Needs.backbones` names. Given the maximum number of
            tokens, it returns a transformers model and its tokenizer's JSON.
        show: Given a label and an epoch's batches, wraps the batches in a progress bar.
    """

    device: str = "cpu"
    backbones: Mapping[str, Callable[[int], tuple[Any, str]]] = field(default_factory=dict)
    show: Callable[[str, Sequence[Any]], Iterable[Any]] | None = None


@dataclass(frozen=True)
class Needs:
    """What a head reads, and how it must be trained. The default is cached features, on the CPU.

    Attributes:
        text: Whether it must have the memes' raw text, as the block "raw-text".
        optional_text: Whether it gets that block if a feature reads the text too. If none does,
            `Head.forgo_text` is called.
        features: Whether it accepts cached features.
        captions: Whether it accepts generated captions as text.
        sequences: Whether it reads sequences position by position, instead of their mean.
        always: The features that it reads whichever others are chosen, each as STAGE.COLUMN.
        second_label: The manifest column that it wants as `Labels`, for multi-task training.
        fine_tunes: Whether it trains a pretrained model on the device. It then gets progress bars,
            and a learning rate with warm-up and decay.
        backbones: For each role, such as "encoder", the recipe's stage whose pretrained model fills
            it. The role "caption_encoder" is filled only if a caption is among the features.
        regions: For each role whose model reads regions, the stage that gives them.
        chooses_on_validation: Whether it selects models on the validation set, which makes its
            validation score optimistic.
        exact: Whether a slight change in a feature can make its probability jump, as in a tree. Its
            run then computes new memes' features in float32.
    """

    text: bool = False
    optional_text: bool = False
    features: bool = True
    captions: bool = False
    sequences: bool = False
    always: Sequence[str] = ()
    second_label: str | None = None
    fine_tunes: bool = False
    backbones: Mapping[str, str] = field(default_factory=dict)
    regions: Mapping[str, str] = field(default_factory=dict)
    chooses_on_validation: bool = False
    exact: bool = False

    @property
    def any_text(self) -> bool:
        """Whether its inputs include the block "raw-text"."""
        return self.text or self.optional_text


def used_backbones(needs: Needs, features: Sequence[str]) -> dict[str, str]:
    """Those of a head's backbones that it uses with these features, each named as STAGE.COLUMN."""
    has_caption = any(name.endswith(f".{CAPTION}") for name in features)
    return {r: name for r, name in needs.backbones.items() if has_caption or r != CAPTION_ENCODER}


class FitReport(NamedTuple):
    """What a head found in training, which a run records with its metrics.

    Attributes:
        feature_weights: The learned weight of each feature, summing to 1, if it learned any.
        calibration: The scale and shift that are applied to the logits, if it is calibrated.
        choices: What it selected during training, as JSON data.
        warnings: Warnings for the user that arose in training.
    """

    feature_weights: dict[str, float] | None = None
    calibration: Calibration | None = None
    choices: dict[str, Any] | None = None
    warnings: Sequence[str] = ()


class Head(BaseModel, ABC):
    """Base class of all classifiers over named feature blocks.

    A head is a pydantic model whose fields are its settings. Every head has `seed`, `seeds`,
    `class_weights` and `fusion`; the other attributes below are class variables that a subclass may
    override.

    A subclass implements `fit` and `predict_seeds`. It keeps what it learns in `_arrays` (numpy
    arrays) and `_facts` (JSON data), which `save` and `load` handle.

    Attributes:
        seed: The first random seed.
        seeds: The number of models to average, trained with `seed`, `seed + 1` and so on.
        class_weights: Whether to weight the loss so that every class counts equally.
        fusion: How features are combined. One of `fusions`.
        name: The head's name. By default, the class's name.
        version: Raise it when the same settings would give other predictions, so that ablations
            train again.
        fusions: The values of `fusion` that it supports.
    """

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, ignored_types=(Needs,)
    )

    name: ClassVar[str] = "Head"
    version: ClassVar[int] = 1
    fusions: ClassVar[tuple[str, ...]] = ("concat",)

    seed: int = Field(default=0, ge=0, lt=2**30)
    seeds: int = Field(default=5, ge=1, le=100)
    class_weights: bool = True
    fusion: str = "concat"

    # The trained state: JSON data and arrays. `fit` replaces both.
    _facts: dict[str, Any] = PrivateAttr(default_factory=dict)
    _arrays: Arrays = PrivateAttr(default_factory=dict)
    _fine_tuning: FineTuningContext = PrivateAttr(default_factory=FineTuningContext)
    _source: tuple[str, str] | None = PrivateAttr(None)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if any(cls.name == base.__name__ for base in cls.__mro__):  # No base chose a name.
            cls.name = cls.__name__
        old = [name for name in sorted(OLD_FLAGS) if hasattr(cls, name)]
        if old := old + [f"{name}()" for name in OLD_METHODS if callable(getattr(cls, name, None))]:
            raise HeadError(
                f"{cls.__name__} defines {', '.join(old)}, which `needs` has replaced. Set it to "
                "a memefuse.classifiers.base.Needs, as in `needs = Needs(text=True)`."
            )

    @field_validator("*", mode="before")
    @classmethod
    def _list_as_tuple(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept a list for a tuple field, since TOML and JSON have no tuples."""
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
        reason = cls.model_construct()._why_not(fusion) if fusion in FUSIONS else unknown
        raise PydanticCustomError("fusion", "{reason}", {"reason": reason})

    def _why_not(self, fusion: str) -> str:
        """The reason, for an error message, why this head does not support `fusion`."""
        if not self.needs.features:
            return "it reads the text alone, and so has nothing to fuse"
        if "late" in self.fusions and "gated" not in self.fusions:
            return f"{fusion} fusion has weights, which this head cannot learn. Use the mlp head"
        return f"its network has {' or '.join(self.fusions)} fusion built in. Use the mlp head"

    def set_source(self, full_name: str, digest: str) -> Self:
        """Record where a user-defined head came from.

        Args:
            full_name: The name that the user gave it, such as "centroid.py:Centroid".
            digest: The digest of its source code.

        Returns:
            This head.
        """
        self._source = full_name, digest
        return self

    @property
    def full_name(self) -> str:
        """The value of `--head` that selects this head."""
        return self._source[0] if self._source else self.name

    @property
    def source_digest(self) -> str | None:
        """The digest of a user-defined head's source code, or None for a built-in head."""
        return self._source[1] if self._source else None

    @property
    def needs(self) -> Needs:
        """What it reads. A subclass assigns its own, or a property if the settings decide them."""
        return Needs()

    def forgo_text(self) -> None:
        """Stop using the raw text, if it is optional. Called when no feature reads the text."""

    @property
    def report(self) -> FitReport:
        """What it found in training. A subclass may add `choices` and `warnings`."""
        return FitReport(self._facts.get("feature_weights"), self._facts.get("calibration"))

    @property
    def memorised(self) -> str | None:
        """What the saved head holds of single training memes, as a phrase, or None if nothing.

        A head of your own is presumed to hold them. If it does not, override this to return None.
        """
        if not type(self).__module__.startswith("memefuse.classifiers."):
            return "whatever its own code keeps, which may include its training memes"
        if self._facts.get("has_tiny_class"):
            return "nearly the features of single memes, since a class has too few and needs more"
        names = {name.rpartition("/")[2] for name in self._fitted_arrays()}
        return next((what for name, what in MEMORIES.items() if name in names), None)

    def settings_in_effect(self, features: int) -> dict[str, Any]:
        """List the settings that affect the model. An ablation finds its saved results by them.

        Args:
            features: The number of features that the head is trained on.

        Returns:
            The settings by name, without those that are None or have no effect.
        """
        return self.model_dump(exclude_none=True)

    def check(self, features: Sequence[str]) -> None:
        """Validate the settings against the features and pretrained models, before any long work.

        Args:
            features: The chosen features, each as STAGE.COLUMN.

        Raises:
            HeadError: If the settings do not suit them.
        """

    def set_context(self, context: FineTuningContext) -> Self:
        """Give a fine-tuning head its device and its pretrained models.

        Args:
            context: The device, the loaders of pretrained models, and the progress display.

        Returns:
            This head.
        """
        self._fine_tuning = context
        return self

    @abstractmethod
    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        """Train the head, replacing any earlier training.

        Args:
            inputs: The feature blocks by name, each with one entry per meme.
            y: The class indices from 0 to K - 1, of shape (memes,).
            validation: The validation set. If it is None, a head that needs one holds out part of
                `inputs`. Never train on it, since the calibration and the threshold rest on its
                scores.
            groups: Each meme's group, of shape (memes,). Any split that the head makes keeps groups
                whole. By default each meme is its own group.

        Returns:
            This head.

        Raises:
            HeadError: If a class has no training meme, or the inputs do not suit the head.
        """

    def fit_rows(
        self, inputs: Inputs, y: Integers, groups: Integers, kept: Integers, held: Integers
    ) -> Self:
        """Train on some rows of a dataset, and validate on others.

        Args:
            inputs: The whole dataset's feature blocks.
            y: Its class indices, of shape (memes,).
            groups: Its groups, of shape (memes,).
            kept: The indices of the training rows.
            held: The indices of the validation rows.

        Returns:
            This head.
        """
        validation = Validation(take(inputs, held), y[held])
        self.fit(take(inputs, kept), y[kept], validation, groups[kept])
        classes = np.unique([y[kept], groups[kept]], axis=1)[0]
        if self.needs.features and np.bincount(classes).min() < FEWEST_IN_CLASS:
            self._facts = {**self._facts, "has_tiny_class": True}
        return self

    @abstractmethod
    def predict_seeds(self, inputs: Inputs) -> Floats:
        """Predict with each seed's model, without calibration.

        Args:
            inputs: Feature blocks with the same names and widths as in training.

        Returns:
            Probabilities of shape (seeds, memes, classes). A deterministic head or an ensemble
            returns a single seed.

        Raises:
            HeadError: If the head is untrained, or the inputs differ from those of training.
        """

    def predict_proba(self, inputs: Inputs) -> Floats:
        """Predict class probabilities: the mean over seeds, with any hate prior and calibration.

        Args:
            inputs: Feature blocks with the same names and widths as in training.

        Returns:
            Probabilities of shape (memes, classes).

        Raises:
            HeadError: If the head is untrained, or the inputs differ from those of training.
        """
        return calibrate(mean_of_seeds(predict_with_prior(self, inputs)), self.report.calibration)

    def calibrate(self, y: Integers, proba: Floats) -> Self:
        """Fit Platt scaling on held-out memes, replacing any earlier calibration.

        Args:
            y: Their class indices, of shape (memes,).
            proba: The head's uncalibrated probabilities for them, of shape (memes, classes).

        Returns:
            This head. It stays uncalibrated if `y` or `proba` is constant.
        """
        self._facts = {**self._facts, "calibration": fit_calibration(y, proba)}
        return self

    def shift_prior(self, old: float, new: float) -> Self:
        """Adjust a two-class head's calibration to another prevalence of hateful memes.

        Args:
            old: The share of hateful memes that the probabilities now assume.
            new: The share that they should assume.

        Returns:
            This head.
        """
        self._facts = {**self._facts, "calibration": shift_prior(self.report.calibration, old, new)}
        return self

    @property
    def hate_prior(self) -> HatePrior | None:
        """How the feature `hate-text` moves its scores, or None. `train` sets it after `fit`."""
        return self._facts.get("hate_prior")

    @hate_prior.setter
    def hate_prior(self, prior: HatePrior) -> None:
        self._facts = {**self._facts, "hate_prior": prior}

    @property
    def view_scale(self) -> float:
        """The factor that calibrates its log-odds, by which a meme's views are weighed.

        `train` sets it after `fit` if some memes have several views. Otherwise it is the scale of
        the calibration.
        """
        calibration = self.report.calibration
        return float(self._facts.get("view_scale", calibration["scale"] if calibration else 1))

    @view_scale.setter
    def view_scale(self, scale: float) -> None:
        self._facts = {**self._facts, "view_scale": scale}

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """Export the trained head. `from_state` is the inverse.

        Returns:
            A JSON record of its name, settings and learned facts, and its arrays by name.

        Raises:
            HeadError: If the head is untrained.
        """
        arrays = {name: np.ascontiguousarray(a) for name, a in self._fitted_arrays().items()}
        record = {"head": self.full_name, "settings": self.model_dump()}
        source = {"source_digest": self.source_digest} if self._source else {}
        return {**record, **source, **self._facts}, arrays

    @classmethod
    def from_state(cls, record: dict[str, Any], arrays: Arrays) -> Self:
        """Rebuild a trained head from the result of `state`.

        Args:
            record: The JSON record.
            arrays: The arrays by name.

        Returns:
            The trained head.
        """
        head = cls(**record["settings"])
        head._facts = {name: fact for name, fact in record.items() if name != "settings"}
        head._arrays = arrays
        if digest := record.get("source_digest"):
            head.set_source(record["head"], digest)
        return head

    def save(self, folder: Path) -> None:
        """Write the trained head as `model.json` and `model.safetensors`.

        Any file that an override adds must also have a name that starts with `model`.

        Args:
            folder: Where to write. It is created if necessary.

        Raises:
            HeadError: If the head is untrained.
        """
        write_state(folder, *self.state())

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Load a head of this class. `load_head` also finds the class.

        Args:
            folder: The folder that `save` wrote.

        Returns:
            The trained head.

        Raises:
            HeadError: If the weights are damaged, or the format is newer than this release reads.
        """
        return cls.from_state(*read_state(folder))

    def _fitted_arrays(self) -> Arrays:
        if not self._arrays:
            raise HeadError("the head has not been trained. Call `fit` first.")
        return self._arrays


Head.__class_vars__ |= OLD_FLAGS  # Or pydantic would refuse them first, with the wrong advice.


def predict_with_prior(head: Head, inputs: Inputs) -> Floats:
    """`Head.predict_seeds`, moved by the head's hate prior if it has one."""
    if (prior := head.hate_prior) is None:
        return head.predict_seeds(inputs)
    return apply_prior(prior, inputs, head.predict_seeds(without(inputs, HATE_TEXT)))


def predict_memes(head: Head, views: Views, harmless: Sequence[bool]) -> tuple[Floats, Floats]:
    """`predict_with_prior`, pooled over each meme's views, and each view's share in that."""
    return pool_views(head, predict_with_prior(head, views.inputs), views, harmless)


def pool_views(
    head: Head, seeds: Floats, views: Views, harmless: Sequence[bool]
) -> tuple[Floats, Floats]:
    """From probabilities (seeds, views, classes): those of the memes, and each view's share."""
    if not views.has_further:
        return seeds, np.ones(len(views))
    shares = views.shares(head.view_scale * log_odds_of_harm(mean_of_seeds(seeds), harmless))
    return np.stack([views.pool(proba, shares) for proba in seeds]), shares


def mean_of_seeds(seeds: Floats) -> Floats:
    """The float64 mean (memes, classes) of probabilities of shape (seeds, memes, classes)."""
    return np.asarray(seeds.mean(0, dtype=np.float64))
