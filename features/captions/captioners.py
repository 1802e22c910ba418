"""LSTM captioners that read cached features, and so run no backbone of their own."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.dtypes import StringDType
from numpy.typing import NDArray
from pydantic import Field

from memefuse.features.base import Encoder, Inputs, ModelError, Signature, to_half
from memefuse.features.captions.checkpoint import (
    DESCRIPTION_FILE,
    SHIPPED,
    Vocabulary,
    read_description,
)
from memefuse.features.captions.views import View, coarsen, pool_boxes
from memefuse.features.fitted import WEIGHTS_FILE, Fitted
from memefuse.features.image_encoder import IRREGULAR_GRID
from memefuse.features.weights import loading

if TYPE_CHECKING:
    from torch import Tensor

    from memefuse.features.captions.decoders import Decoder
    from memefuse.features.device import Device

WHOLE_PICTURE = np.array([[0, 0, 1, 1]], np.float32)
# The extractors whose grid can cover the whole picture. timm's models see a crop of it.
UNCROPPED = ("siglip-image",)


class Captioner(Fitted):
    """Base class of the LSTM captioners, which give `caption` by beam search.

    Attributes:
        model: The name of a shipped captioner, or a folder that `memefuse fit captioner` wrote.
        grid: The stage whose patch grid it reads.
        beams: The beam width.
        max_words: The maximum length of a caption.
        length_penalty: Captions are ranked by log-probability divided by length to this power.
    """

    decoder: ClassVar[str]
    shipped = SHIPPED
    description_file = DESCRIPTION_FILE
    mark = "captioner@"

    reads = ()
    vectors = ()
    details = ("caption",)
    remedy = (
        "Set the stage's `model` in a recipe to a shipped captioner, or to a folder that "
        "`memefuse fit captioner` wrote."
    )

    revision: None = None
    grid: str = "image"
    beams: int = Field(default=3, ge=1, le=64)
    max_words: int = Field(default=24, ge=1, le=256)
    length_penalty: float = Field(default=0.7, ge=0, le=2)

    @property
    def feature_stage(self) -> str:
        """The stage whose features the decoder is trained on."""
        return self.grid

    def sources(self) -> dict[str, str]:
        return {"summary": f"{self.grid}.embedding", "grid": f"{self.grid}.grid"}

    def view(self, inputs: Inputs) -> View:
        # In half precision, as training keeps them.
        return View(inputs["summary"], to_half(self._parts(inputs)))

    @abstractmethod
    def _parts(self, inputs: Inputs) -> NDArray[Any]: ...

    def check_layout(self, signatures: Mapping[str, Signature], legend: Mapping[str, Any]) -> None:
        """Raise ModelError if no decoder of this kind could be trained on these stages.

        `legend` is the metadata that is stored with the features, once they are computed.
        """

    def check_sources(self, signatures: Mapping[str, Signature]) -> None:
        self.check_layout(signatures, {})
        name, description = self.folder.name, read_description(self.folder)
        if description.design.decoder != self.decoder:
            raise ModelError(f"{name} is a {description.design.decoder} model, not {self.decoder}.")
        stage = self.feature_stage
        self.require_features("captioner", description.trained_on, stage, signatures[stage])

    def read_decoder(self, folder: Path) -> "Decoder":
        from safetensors.torch import load_file

        from memefuse.features.captions.decoders import DECODERS

        description = read_description(folder)
        with loading(self.model_copy(update={"model": str(folder)})):
            decoder = DECODERS[self.decoder](description.design, len(Vocabulary(description.words)))
            decoder.load_state_dict(load_file(folder / WEIGHTS_FILE))
        return decoder

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        folder = self.folder
        description, decoder = read_description(folder), device.place(self.read_decoder(folder))
        vocabulary = Vocabulary(description.words)
        widths = (description.design.summary_width, description.design.part_width)

        def prepare(inputs: Inputs) -> View:
            view = self.view(inputs)
            if (given := (len(view.summary), view.parts.shape[1])) != widths:
                raise ModelError(
                    f"the captioner {folder.name} reads features of the widths {widths}, and "
                    f"stage {self.feature_stage} gives {given}."
                )
            return view

        def run(views: Sequence[View]) -> dict[str, Any]:
            captions = self.describe(decoder, vocabulary, views, device)
            return {"caption": np.array(captions, StringDType())}

        # Each step reads all the weights, which a few pictures would not repay.
        return Encoder(prepare, run, batch_size=max(32, device.batch_size))

    def describe(
        self, decoder: "Decoder", vocabulary: Vocabulary, views: Sequence[View], device: "Device"
    ) -> list[str]:
        from memefuse.features.captions.decoders import beam_search, stack_views

        def search(**tensors: "Tensor") -> "list[Tensor]":
            memory = decoder.remember(**tensors)
            return [beam_search(decoder, memory, self.beams, self.max_words, self.length_penalty)]

        [tokens] = device.run(search, **stack_views(views))
        return [vocabulary.decode(row) for row in tokens.astype(int).tolist()]


class ShowAttendTell(Captioner):
    """The "Show, Attend and Tell" captioner, with soft attention over the patch grid.

    Its settings are those of `Captioner`.
    """

    decoder = "show-attend-tell"

    model: str = Field(default="flickr8k-sat", min_length=1)

    def _parts(self, inputs: Inputs) -> NDArray[Any]:
        return coarsen(inputs["grid"])


class BottomUpTopDown(Captioner):
    """The "Bottom-Up and Top-Down" captioner, which attends to detected regions.

    The whole picture is always one more region, so there is never none. It also has the settings of
    `Captioner`.

    Attributes:
        regions: The stage that gives the boxes.
        features: "grid" pools the patch grid over each box, which suits any detector. "detector"
            uses the detector's own region features.
    """

    decoder = "bottom-up-top-down"

    model: str = Field(default="flickr8k-butd", min_length=1)
    regions: str = "regions"
    features: Literal["grid", "detector"] = "grid"

    @property
    def feature_stage(self) -> str:
        return self.grid if self.features == "grid" else self.regions

    def sources(self) -> dict[str, str]:
        if self.features == "detector":
            return {"summary": f"{self.regions}.pooled", "features": f"{self.regions}.features"}
        return {**super().sources(), **{c: f"{self.regions}.{c}" for c in ("boxes", "size")}}

    def check_layout(self, signatures: Mapping[str, Signature], legend: Mapping[str, Any]) -> None:
        if self.features == "grid" and (
            signatures[self.grid]["extractor"] not in UNCROPPED or legend.get(IRREGULAR_GRID)
        ):
            raise ModelError(
                f"stage {self.grid} crops the picture or keeps its shape, so boxes do not lie on "
                "its grid. Use a fixed-size SigLIP grid, or train a captioner with "
                '`features = "detector"`.'
            )

    def _parts(self, inputs: Inputs) -> NDArray[Any]:
        if self.features == "detector":
            return np.vstack([inputs["summary"], inputs["features"]])
        boxes = inputs["boxes"] / np.tile(inputs["size"], 2)
        return pool_boxes(inputs["grid"], np.vstack([WHOLE_PICTURE, boxes]))
