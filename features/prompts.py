"""Zero-shot features: the cosine similarity of a meme's picture and text to prompt sentences."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from memefuse.features.agreement import (
    require_one_space,
    unit_embeddings,
    unit_rows,
    unknown_space_warning,
)
from memefuse.features.base import Columns, Encoder, Extractor, Inputs, ModelError, Signature

if TYPE_CHECKING:
    from memefuse.features.device import Device


PARTS = ("image", "text")


class Prompts(Extractor):
    """Gives `image` and `text`, each (sentences,), that embedding's cosine to each sentence.

    The memes' embeddings come from the cache. Only the sentences go through a model.

    Attributes:
        sentences: The prompts.
        image: The stage that gives the picture's embedding.
        text: The stage that gives the text's embedding, and whose model embeds the prompts.
    """

    reads = ()
    vectors: ClassVar[tuple[str, ...]] = PARTS

    model: Literal["cosine"] = "cosine"
    revision: None = None
    sentences: list[str] = Field(min_length=1)
    image: str = "image"
    text: str = "text"

    _text_encoder: Extractor | None = PrivateAttr(None)

    def sources(self) -> dict[str, str]:
        return {f"{part}.embedding": f"{getattr(self, part)}.embedding" for part in PARTS}

    def with_sources(self, extractors: Mapping[str, Extractor]) -> Self:
        bound = self.model_copy()
        bound._text_encoder = extractors.get(self.text)
        return bound

    def identify(self, digest: Callable[[Path], str]) -> str:
        return self.model

    def check_sources(self, signatures: Mapping[str, Signature]) -> None:
        require_one_space([self.image, self.text], signatures)

    def warning_for_sources(self, signatures: Mapping[str, Signature]) -> str | None:
        return unknown_space_warning(signatures)

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        if self._text_encoder is None:
            raise ModelError(
                f"its sentences need the model of the stage {self.text}, whose weights are absent "
                "or have changed. Give a --recipe in which that stage points to them."
            )
        if self._text_encoder.reads != ("text",):
            raise ModelError(f"`text` must name a stage that reads text, and {self.text} does not.")
        encoded = self._text_encoder.load(device)([{"text": each} for each in self._all])
        sentences = unit_rows(np.asarray(encoded["embedding"]))

        def prepare(inputs: Inputs) -> NDArray[Any]:
            own = unit_embeddings(inputs, [self.image, self.text])
            return np.asarray(own @ sentences.T)

        def run(batch: Sequence[NDArray[Any]]) -> Columns:
            return self._columns(np.array(batch, np.float32))

        return Encoder(prepare, run, legend={"sentences": self._all}, batch_size=256)

    @property
    def _all(self) -> list[str]:
        return self.sentences

    def _columns(self, cosines: NDArray[Any]) -> Columns:
        """The output columns, from cosines of shape (memes, parts, sentences)."""
        return dict(zip(PARTS, cosines.swapaxes(0, 1), strict=True))


class ZeroShot(Prompts):
    """Gives `scores` (2,), the mean cosine to `sentences` minus the mean cosine to `against`.

    One score is for the picture, and one for the text. A head learns from two numbers with far
    fewer memes than from a cosine per sentence. It also has the settings of `Prompts`.

    Attributes:
        against: The prompts that describe the opposite class.
    """

    vectors: ClassVar[tuple[str, ...]] = ("scores",)

    against: list[str] = Field(min_length=1)

    @property
    def _towards(self) -> list[str]:
        return self.sentences

    @property
    def _all(self) -> list[str]:
        return [*self._towards, *self.against]

    def _columns(self, cosines: NDArray[Any]) -> Columns:
        towards, against = np.split(cosines, [len(self._towards)], axis=2)
        return {"scores": self._pool(towards) - self._pool(against)}

    def _pool(self, cosines: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(cosines.mean(2))
