"""What the two engines share, and RapidOCR, whose detector finds the lines for both."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.dtypes import StringDType
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, ModelError
from memefuse.features.ocr.order import in_reading_order
from memefuse.features.weights import loading

if TYPE_CHECKING:
    from memefuse.features.device import Device

FILES = {"Det": "PP-OCRv6_det_small.onnx", "Rec": "PP-OCRv6_rec_small.onnx"}
NOT_INSTALLED = "RapidOCR's models are absent. Run `pip install 'rapidocr~=3.10.0' onnxruntime`."
NO_WORDS = "OCR found no text on {} of {} pictures. Of the engines, only tesseract reads Bengali."
LONGEST = 4  # In units of `size`. A longer picture is scaled down to this.
THINNEST = 64  # The detector needs some rows and columns, so a strip is padded to this.

# From a picture to its pieces of text, and their corners (pieces, 4, 2).
Read = Callable[[Image.Image], tuple[Sequence[str], NDArray[Any]]]


class Ocr(Extractor):
    """Gives `text`, in reading order. It is empty where the picture has none."""

    reads = ("image",)
    vectors = ()
    details = ("text",)

    revision: None = None
    size: int = Field(default=512, ge=THINNEST, le=2048)  # The side of a square of the same area.

    def doubt_outputs(self, read: Callable[[str], Any]) -> str | None:
        texts = list(read("text"))
        return (
            NO_WORDS.format(texts.count(""), len(texts))
            if 2 * texts.count("") > len(texts)
            else None
        )

    def require_libraries(self) -> None:
        _model_files()

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        self.require_libraries()
        with loading(self):
            read = self.load_reader()

        def run(pictures: Sequence[Image.Image]) -> Columns:
            texts = [in_reading_order(*read(picture)) for picture in pictures]
            return {"text": np.array(texts, StringDType())}

        return Encoder(lambda inputs: self._scale(inputs["image"]), run)

    @abstractmethod
    def load_reader(self) -> Read: ...

    def _scale(self, image: Image.Image) -> Image.Image:
        """Small print is found better when enlarged, and a poster would take seconds."""
        factor = self.size * min((image.width * image.height) ** -0.5, LONGEST / max(image.size))
        width, height = (max(1, round(side * factor)) for side in image.size)
        padding = (0, 0, max(0, THINNEST - width), max(0, THINNEST - height))
        return ImageOps.expand(image.resize((width, height), Image.Resampling.BICUBIC), padding)


class RapidOcr(Ocr):
    """PaddleOCR's networks, which come in RapidOCR's wheel. They know no Bengali letters."""

    remedy = NOT_INSTALLED

    model: Literal["PP-OCRv6-small"] = "PP-OCRv6-small"

    def identify(self, digest: Callable[[Path], str]) -> str:
        return f"rapidocr@{self.model}"

    def load_reader(self) -> Read:
        engine = load_rapidocr(recognise=True)

        def read(image: Image.Image) -> tuple[Sequence[str], NDArray[Any]]:
            found = engine(image)
            return [text.strip() for text in found.txts or ()], found.boxes

        return read


def load_rapidocr(recognise: bool) -> Any:
    import torch
    from rapidocr import RapidOCR

    return RapidOCR(
        params={
            # Given its files, it downloads nothing.
            **{f"{part}.model_path": str(path) for part, path in _model_files().items()},
            "EngineConfig.onnxruntime.intra_op_num_threads": torch.get_num_threads(),
            "Global.log_level": "error",
            "Global.use_rec": recognise,
            "Global.use_cls": False,  # It turns upright lines over more often than it helps.
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Det.limit_side_len": THINNEST,
            "Rec.rec_batch_num": 1,  # In a batch, each line is padded to the longest.
        }
    )


def _model_files() -> dict[str, Path]:
    package = find_spec("rapidocr")
    folder = Path(package.origin).parent / "models" if package and package.origin else None
    if folder is None or not all((folder / name).is_file() for name in FILES.values()):
        raise ModelError(NOT_INSTALLED)
    return {part: folder / name for part, name in FILES.items()}
