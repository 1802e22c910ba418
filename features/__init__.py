"""Feature extractors: pretrained models that map a batch of memes to named columns.

This package knows no dataset paths, labels or HDF5, and imports torch only when a model loads.
"""

from memefuse.features.base import Encoder, Extractor, Inputs, ModelError
from memefuse.features.captions.captioners import BottomUpTopDown, ShowAttendTell
from memefuse.features.classifier import ImageClassifier, TextClassifier
from memefuse.features.contract import check_extractor
from memefuse.features.formulas import Agreement, Prompts, Ranking, ZeroShot
from memefuse.features.hate import HateText
from memefuse.features.hate.bengali import BengaliHate
from memefuse.features.image_encoder import ImageEncoder, TimmModel
from memefuse.features.imported import Imported, ImportedVectors
from memefuse.features.ocr.engines import RapidOcr
from memefuse.features.ocr.erasing import Eraser
from memefuse.features.ocr.tesseract import ByScript, Tesseract
from memefuse.features.regions.detr import Detr
from memefuse.features.regions.faster_rcnn import Detectron2, TorchvisionRcnn
from memefuse.features.sentence_encoder import SentenceEncoder
from memefuse.features.sentiment import CombinedSentiment, SentimentProbe, TextSentiment
from memefuse.features.sentiment.t4sa import T4saVgg
from memefuse.features.text_encoder import TextEncoder, TextTower, VisualBert
from memefuse.features.vlm import VisionLanguageModel, VlmState

DETECTORS: dict[str, type[Extractor]] = {
    "detr": Detr,
    "torchvision": TorchvisionRcnn,
    "detectron2": Detectron2,
    "imported": Imported,
}
OCR_ENGINES: dict[str, type[Extractor]] = {
    "auto": ByScript,
    "rapidocr": RapidOcr,
    "tesseract": Tesseract,
}
EXTRACTORS: dict[str, type[Extractor]] = {
    "siglip-image": ImageEncoder,
    "siglip-text": TextTower,
    "image-encoder": ImageEncoder,
    "text-tower": TextTower,
    "text-encoder": TextEncoder,
    "sentence-encoder": SentenceEncoder,
    "text-classifier": TextClassifier,
    "image-classifier": ImageClassifier,
    "timm": TimmModel,
    **DETECTORS,
    "imported-vectors": ImportedVectors,
    "show-attend-tell": ShowAttendTell,
    "bottom-up-top-down": BottomUpTopDown,
    "vlm": VisionLanguageModel,
    "vlm-state": VlmState,
    "agreement": Agreement,
    "prompts": Prompts,
    "zero-shot": ZeroShot,
    "ranking": Ranking,
    "hate-text": HateText,
    "bengali-hate": BengaliHate,
    "text-sentiment": TextSentiment,
    "sentiment-probe": SentimentProbe,
    "t4sa-vgg": T4saVgg,
    "combined-sentiment": CombinedSentiment,
    "visualbert": VisualBert,
    **OCR_ENGINES,
    "eraser": Eraser,
}
# Cache keys hold the earlier name, so that both names find the same rows.
EARLIER_NAMES = {"image-encoder": "siglip-image", "text-tower": "siglip-text"}

__all__ = [
    "DETECTORS",
    "EXTRACTORS",
    "OCR_ENGINES",
    "Encoder",
    "Extractor",
    "Inputs",
    "ModelError",
    "check_extractor",
]
