"""`Extractor`, the base class of all feature extractors, and `Encoder`, a loaded model."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_origin

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from memefuse.features.errors import ModelError as ModelError

if TYPE_CHECKING:
    from memefuse.features.device import Device

# One meme's inputs. "image" is an RGB PIL image and "text" is a string. Each name in the
# extractor's `sources` holds this meme's row of an earlier stage's column.
Inputs = Mapping[str, Any]
# Outputs by name: an array of (batch, ...), or a (length, ...) array per meme if lengths differ.
Columns = dict[str, NDArray[Any] | list[NDArray[Any]]]
# What determines a stage's features, apart from precision: its extractor, settings and weights.
Signature = Mapping[str, Any]

FOLDER_MARK = "folder@"  # Prefix of the identifier of weights in a local folder.
HALF_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class PreparePicture:
    """An `Encoder.prepare` that reads only the picture, and so can run in a decode worker.

    Attributes:
        transform: Preprocesses one RGB PIL image. It and its result must be picklable, and the
            result should be small.
        by_shape: Whether to batch pictures of similar aspect ratio together. Set it if `transform`
            keeps the aspect ratio, and batches of one shape run faster.
    """

    transform: Callable[[Any], Any]
    by_shape: bool = False

    def __call__(self, inputs: Inputs) -> Any:
        return self.transform(inputs["image"])


@dataclass(frozen=True)
class Encoder:
    """A loaded model. Calling it on a batch of `Inputs` returns their columns.

    Preprocessing and the forward pass are separate, so that `prepare` can run in workers ahead of
    `run`.

    Attributes:
        prepare: Preprocesses one meme's inputs. It must be thread-safe.
        run: Maps a batch of `prepare`'s results to columns by name. Each is an array of shape
            (batch, ...), or a list with a (length, ...) array per meme.
        length: Gives a meme's sequence length, so that similar lengths are batched together. None
            if that would save no padding.
        notes: Counts of events to report to the user, such as truncated texts.
        legend: Metadata to store with the columns, such as class names.
        batch_size: Overrides the device's default batch size.
        thread_safe: Whether `run` may be called from several threads, which lets batches overlap.
    """

    prepare: Callable[[Inputs], Any]
    run: Callable[[Sequence[Any]], Columns]
    length: Callable[[Inputs], int] | None = None
    notes: Counter[str] = field(default_factory=Counter)
    legend: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int | None = None
    thread_safe: bool = False

    def __call__(self, batch: Sequence[Inputs]) -> Columns:
        return self.run([self.prepare(inputs) for inputs in batch])


class Extractor(BaseModel, ABC):
    """Base class of all extractors: the frozen settings of one model, and how to load it.

    An extractor is a pydantic model. Its fields are its settings, and each one that is not None is
    part of the cache key. Every extractor has `model` and `revision`; the other attributes below
    are class variables. A subclass sets `reads` and implements `load`.

    Attributes:
        model: A Hugging Face repository, or a local folder.
        revision: The repository's branch, tag or commit. By default, its main branch.
        version: Raise it whenever the same settings would give other values.
        reads: The parts of a meme that it reads, out of "image" and "text".
        vectors: Its float32 columns of shape (batch, width). A head gets these when it is given the
            stage's name.
        details: Other columns that it always gives, such as boxes or a caption.
        sequences: Large columns with a (length, width) array per meme. They are given only on
            request, unless they are also in `details`.
        remarks: Small columns that say how far to trust a row. They are given on request, and a
            cached row may lack them.
        weight_settings: The settings that select the weights. The cache key holds the weights'
            identity in place of these settings' values.
        model_facts: Other settings that are specific to the model, and so are not inherited when a
            recipe changes `model`.
        warning_settings: Settings that affect only warnings, and so are not in the cache key.
        has_int8: Whether it can run in int8, which takes a single transformer whose first output is
            the embedding. Other extractors stay in full precision.
        remedy: The advice that ends the error message when the model cannot be loaded.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    version: ClassVar[int] = 1
    reads: ClassVar[tuple[str, ...]]
    vectors: ClassVar[tuple[str, ...]] = ("embedding",)
    details: ClassVar[tuple[str, ...]] = ()
    sequences: ClassVar[tuple[str, ...]] = ()
    remarks: ClassVar[tuple[str, ...]] = ()
    weight_settings: ClassVar[tuple[str, ...]] = ("model", "revision")
    model_facts: ClassVar[tuple[str, ...]] = ()
    warning_settings: ClassVar[tuple[str, ...]] = ()
    has_int8: ClassVar[bool] = False
    remedy: ClassVar[str] = (
        "Check its name and the connection to huggingface.co, or set the stage's `model` in a "
        "recipe to a folder that holds it."
    )

    model: str = Field(min_length=1)
    revision: str | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for part in ("sources", "outputs"):
            if hasattr(cls, old := f"doubt_{part}"):  # Its warnings would be lost.
                raise ModelError(f"{cls.__name__} defines {old}. Rename it to warning_for_{part}.")

    @field_validator("*", mode="before")
    @classmethod
    def _list_as_tuple(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept a list for a tuple field, since TOML and JSON have no tuples."""
        is_tuple = get_origin(cls.model_fields[str(info.field_name)].annotation) is tuple
        return tuple(value) if is_tuple and isinstance(value, list) else value

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns that are always given, which are `vectors` and `details`."""
        return (*self.vectors, *self.details)

    def repository(self) -> str:
        """Resolve `model` to a Hugging Face repository.

        Returns:
            The repository's name. By default, `model` itself.
        """
        return self.model

    def sources(self) -> dict[str, str]:
        """Declare the inputs that come from earlier stages.

        Returns:
            Each such input's STAGE.COLUMN, by the name that it has in `Inputs`. One named "text" or
            "image" takes the place of the meme's own. A picture's column is of uint8, and holds its
            pixels (height, width, 3) or the bytes of its file.
        """
        return {}

    def with_sources(self, extractors: Mapping[str, "Extractor"]) -> Self:
        """Give it the extractors of its source stages, in case it needs to run their models.

        Args:
            extractors: By stage name, the extractor of each source whose weights can be loaded.

        Returns:
            The extractor to use. By default, this one.
        """
        return self

    def reads_own(self, part: str) -> bool:
        """Tell whether it reads part of the meme itself, and not an earlier stage's output.

        Args:
            part: "image" or "text".

        Returns:
            True if `part` is in `reads`, and `sources` does not replace it.
        """
        return part in self.reads and part not in self.sources()

    def check_sources(self, signatures: Mapping[str, Signature]) -> None:
        """Validate the source stages, before anything is computed.

        Args:
            signatures: Each source stage's extractor, settings and weights, by stage name.

        Raises:
            ModelError: If this model cannot use those stages.
        """

    def warning_for_sources(self, signatures: Mapping[str, Signature]) -> str | None:
        """Warn about source stages that this model can read, but was not trained on.

        Args:
            signatures: Each source stage's extractor, settings and weights, by stage name.

        Returns:
            A warning for the user, or None.
        """
        return None

    def warning_for_outputs(self, read: Callable[[str], Any]) -> str | None:
        """Warn about suspicious outputs for a dataset, such as mostly empty texts.

        Args:
            read: Given a column's name, returns its rows for the dataset.

        Returns:
            A warning for the user, or None.
        """
        return None

    def locate(self, find: Callable[[str], Path]) -> Self:
        """Resolve the settings that are file paths.

        Args:
            find: Given a setting's name, returns its value as an absolute path.

        Returns:
            An extractor with those paths made absolute. By default, this one.
        """
        return self

    def identify(self, digest: Callable[[Path], str]) -> str | None:
        """Identify the weights for the cache key, if they are not in Hugging Face's layout.

        Args:
            digest: Given a file, returns the digest of its content.

        Returns:
            A string that changes whenever the weights do, or None if `model` is a Hugging Face
            repository or a local copy of one.
        """
        return None

    def model_files(self, folder: Path) -> list[Path]:
        """List the files that are hashed to identify a model in a local folder.

        Args:
            folder: The folder that `model` names.

        Returns:
            The model's files. By default, those directly in the folder that are not hidden.
        """
        return [path for path in folder.iterdir() if path.is_file() and path.name[0] != "."]

    def require_libraries(self) -> None:
        """Check that the optional libraries that it needs are installed.

        Raises:
            ModelError: If one is missing. The message gives the command that installs it.
        """

    @abstractmethod
    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        """Load the model. Missing weights are an error, and are never initialised at random.

        Args:
            device: Where to run it. Pass the model to `device.place`, and batches to `device.run`
                or `device.run_rows`.
            sequences: The optional columns to give as well, out of `sequences` and `remarks`.

        Returns:
            An encoder that gives the columns in `outputs`, and the requested ones.

        Raises:
            ModelError: If the model cannot be loaded.
        """


class TextReader(Extractor):
    """Base class of extractors that read the meme's text, or a generated caption instead.

    Attributes:
        caption: The captioning stage whose output is read in place of the meme's text.
    """

    reads = ("text",)

    caption: str | None = None

    def sources(self) -> dict[str, str]:
        return {"text": f"{self.caption}.caption"} if self.caption else {}


class PictureReader(Extractor):
    """Base class of extractors that read the meme's picture, or an edited one instead.

    Attributes:
        picture: The stage whose output is read in place of the meme's picture, such as `erased`.
    """

    reads = ("image",)

    picture: str | None = None

    def sources(self) -> dict[str, str]:
        return {"image": f"{self.picture}.picture"} if self.picture else {}


def to_half(values: NDArray[Any]) -> NDArray[np.float16]:
    """Convert to float16, in which sequences are stored because they are large.

    Args:
        values: An array of any shape.

    Returns:
        The same values in float16, clipped so that none overflows.
    """
    return values.clip(-HALF_MAX, HALF_MAX).astype(np.float16)
