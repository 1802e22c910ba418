"""The base class of OCR engines, and RapidOCR, whose text detector all of them use."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from threading import Semaphore
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.dtypes import StringDType
from PIL import Image, ImageOps
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, Inputs, ModelError
from memefuse.features.ocr.lines import (
    Line,
    Read,
    illegible_share,
    in_reading_order,
    is_tall,
    legible,
    read_strips,
)
from memefuse.features.weights import loading

if TYPE_CHECKING:
    from memefuse.features.device import Device

FILES = {"Det": "PP-OCRv6_det_small.onnx", "Rec": "PP-OCRv6_rec_small.onnx"}
NOT_INSTALLED = "RapidOCR's models are absent. Run `pip install 'rapidocr~=3.10.0' onnxruntime`."
INSTALL_TESSERACT = (
    "Install Tesseract and its languages: `make tesseract` in a clone, or else "
    "`apt install tesseract-ocr tesseract-ocr-ben` or `brew install tesseract-lang`."
)
NO_WORDS = "OCR found no text on {} of {} pictures."
# Columns: the share of a picture's text that could not be read, and its text less any noise.
ILLEGIBLE, LEGIBLE = "illegible", "legible"
LONGEST = 4  # In units of `size`. A longer picture is scaled down to this.
WIDEST = 2.5  # Likewise for the width of a tall picture, whose print is small.
MOST_TALL = 4  # Pictures that are read in strips at one time. Each takes about 430 MB.
LEAST_SCORE = 0.5  # RapidOCR's own, below which a line's text is not used.
STEPS_PER_HEIGHT = 6  # The time steps of RapidOCR's recogniser, per line height.
THINNEST = 64  # The detector needs some rows and columns, so a strip is padded to this.

Prepared = tuple[Image.Image, bool]  # A picture, and whether to read it in strips.


class Runtime(NamedTuple):
    """Where an engine's networks run."""

    device: str
    cores: int  # For one picture.


class Ocr(Extractor):
    """Base class of OCR engines. Gives `text` in reading order, empty if the picture has none.

    Attributes:
        size: Pictures are scaled to the area of a square with this side.
    """

    reads = ("image",)
    vectors = ()
    details = ("text",)
    remarks = (ILLEGIBLE, LEGIBLE)
    # Typical bounds for a script that the engine knows: on a line's confidence, and on the
    # illegible share of a picture's text.
    least_confidence: ClassVar[float]
    most_illegible: ClassVar[float]

    revision: None = None
    size: int = Field(default=512, ge=THINNEST, le=2048)

    def warning_for_outputs(self, read: Callable[[str], Any]) -> str | None:
        texts = list(read("text"))
        empty = texts.count("")
        return NO_WORDS.format(empty, len(texts)) if 2 * empty > len(texts) else None

    def require_libraries(self) -> None:
        model_files()

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        self.require_libraries()
        # The threads last, since OpenCV keeps some memory for each that has ever called it.
        pool, tall_turn = ThreadPoolExecutor(device.cores), Semaphore(MOST_TALL)

        @cache
        def reader(cores: int) -> Read:
            with loading(self):
                return self.load_reader(Runtime(device.name, cores))

        def read_in_turn(read: Read, picture: Prepared) -> list[list[Line]]:
            image, in_strips = picture
            with tall_turn if in_strips else nullcontext():
                return self._read_parts(image, in_strips, read)

        def run(pictures: Sequence[Prepared]) -> Columns:
            # The networks are too small to share well among cores, so only a lone picture gets all.
            read = reader(device.cores if len(pictures) == 1 else 1)
            found = [*pool.map(partial(read_in_turn, read), pictures)]
            columns: Columns = {"text": np.array([*map(_as_text, found)], StringDType())}
            shares = [illegible_share(chain(*parts), self.least_confidence) for parts in found]
            if ILLEGIBLE in sequences:
                columns[ILLEGIBLE] = np.array(shares, np.float32)
            if LEGIBLE in sequences:
                texts = [
                    _as_text(map(legible, parts) if share > self.most_illegible else parts)
                    for parts, share in zip(found, shares, strict=True)
                ]
                columns[LEGIBLE] = np.array(texts, StringDType())
            return columns

        reader(device.cores)
        # Few to a batch, since a tall picture is queued at full size.
        return Encoder(self._prepare, run, batch_size=2 * device.cores, thread_safe=True)

    @abstractmethod
    def load_reader(self, runtime: Runtime) -> Read:
        """Load the engine, as a thread-safe function from a picture to its lines."""

    @abstractmethod
    def other_engines(self) -> str:
        """Advice for a user whose pictures are in a script that this engine does not know."""

    def _prepare(self, inputs: Inputs) -> Prepared:
        image = inputs["image"]
        return (image, True) if is_tall(*image.size) else (scale_for_ocr(image, self.size), False)

    def _read_parts(self, image: Image.Image, in_strips: bool, read: Read) -> list[list[Line]]:
        def look(part: Image.Image) -> list[Line]:
            return read(pad_for_ocr(part))

        if not in_strips:
            return [look(image)]
        width = np.clip(image.width, min(self.size, 2 * image.width), WIDEST * self.size)
        return list(read_strips(image, width / image.width, look))


def scale_for_ocr(image: Image.Image, size: int) -> Image.Image:
    """Small print is found better when enlarged, and a poster would take seconds."""
    factor = size * min((image.width * image.height) ** -0.5, LONGEST / max(image.size))
    width, height = (max(1, round(side * factor)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def pad_for_ocr(image: Image.Image) -> Image.Image:
    padding = (0, 0, max(0, THINNEST - image.width), max(0, THINNEST - image.height))
    return ImageOps.expand(image, padding)


class RapidOcr(Ocr):
    """PaddleOCR's networks, which come in RapidOCR's wheel. They cannot read Bengali.

    Attributes:
        size: Pictures are scaled to the area of a square with this side.
    """

    remedy = NOT_INSTALLED
    least_confidence, most_illegible = 0.7, 0.5

    model: Literal["PP-OCRv6-small"] = "PP-OCRv6-small"

    def identify(self, digest: Callable[[Path], str]) -> str:
        return f"rapidocr@{self.model}"

    def other_engines(self) -> str:
        return f"For Bengali, the default --ocr needs Tesseract. {INSTALL_TESSERACT}"

    def load_reader(self, runtime: Runtime) -> Read:
        engine = load_rapidocr(runtime, recognise=True)

        def read(image: Image.Image) -> list[Line]:
            # Its own last step would drop the lines that it could not read.
            found, _, said, _ = engine.run_ocr_steps(*engine.preprocess_img(engine.load_img(image)))
            if said.txts is None:
                return []
            lines = zip(said.txts, found.boxes, said.scores, said.word_results, strict=True)
            return [
                Line(text.strip() * (score >= LEAST_SCORE), corners, score, _gap(words))
                for text, corners, score, words in lines
            ]

        return read


def _gap(words: Any) -> float:
    """The widest gap between letters, in line heights, from the recogniser's time steps."""
    steps = [0, *chain(*words.word_cols), words.line_txt_len]
    return float(np.diff(steps).max()) / STEPS_PER_HEIGHT


def _as_text(parts: Iterable[Sequence[Line]]) -> str:
    worded = ([line for line in lines if line.text] for lines in parts)
    return "\n".join(
        in_reading_order([line.text for line in lines], np.array([line.corners for line in lines]))
        for lines in worded
        if lines
    )


@cache
def _import_rapidocr() -> Any:
    from omegaconf import OmegaConf

    # On import it parses its long list of models twice, which is a twentieth of a cold start.
    with patch.object(OmegaConf, "load", cache(OmegaConf.load)):
        from rapidocr import RapidOCR
    return RapidOCR


def load_rapidocr(runtime: Runtime, recognise: bool) -> Any:
    settings = {
        "intra_op_num_threads": runtime.cores,
        "enable_cpu_mem_arena": True,
        # It takes effect where onnxruntime-gpu is installed.
        "use_cuda": runtime.device.startswith("cuda"),
        "cuda_ep_cfg.device_id": int(runtime.device.partition(":")[2] or 0),
        "cuda_ep_cfg.cudnn_conv_algo_search": "HEURISTIC",  # Each line has a width of its own.
        "cuda_ep_cfg.use_tf32": 0,  # So that it reads what a CPU does.
    }
    return _import_rapidocr()(
        params={
            # Given its files, it downloads nothing.
            **{f"{part}.model_path": str(path) for part, path in model_files().items()},
            **{f"EngineConfig.onnxruntime.{name}": value for name, value in settings.items()},
            "Global.log_level": "error",
            "Global.use_rec": recognise,
            "Global.return_word_box": recognise,
            "Global.use_cls": False,  # It turns upright lines over more often than it helps.
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Det.limit_side_len": THINNEST,
            "Rec.rec_batch_num": 1,  # In a batch, each line is padded to the longest.
        }
    )


def model_files() -> dict[str, Path]:
    package = find_spec("rapidocr")
    folder = Path(package.origin).parent / "models" if package and package.origin else None
    if folder is None or not all((folder / name).is_file() for name in FILES.values()):
        raise ModelError(NOT_INSTALLED)
    return {part: folder / name for part, name in FILES.items()}
