"""memefuse's Python API: the command line's operations as functions. See docs/reference/api.md."""

from memefuse.pipeline.ablation.ablate import Ablation, ablate
from memefuse.pipeline.auditing import audit
from memefuse.pipeline.checking.check import check
from memefuse.pipeline.data import Dataset, Meme, demo_dataset, read_dataset
from memefuse.pipeline.data.demo import DemoFolder, write_demo
from memefuse.pipeline.data.summary import inspect
from memefuse.pipeline.deduplicating import Copies, Copy, copies
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.arrays import FeatureArrays, load_features
from memefuse.pipeline.extracting import extract
from memefuse.pipeline.fitting import (
    fit_captioner,
    fit_hate_text,
    fit_image_sentiment,
    fit_text_sentiment,
)
from memefuse.pipeline.importing import ImportResult, VectorImport, import_features, import_regions
from memefuse.pipeline.options import Options
from memefuse.pipeline.predicting import (
    Explanation,
    Model,
    Prediction,
    Ranked,
    Tally,
    load_model,
    predict,
    rank,
)
from memefuse.pipeline.runs.listing import list_runs
from memefuse.pipeline.sharing import share
from memefuse.pipeline.stages.export import export
from memefuse.pipeline.stages.extraction import StageResult
from memefuse.pipeline.stages.transcribe import transcribe
from memefuse.pipeline.training import Run, train

__all__ = [
    "Ablation",
    "Copies",
    "Copy",
    "Dataset",
    "DemoFolder",
    "Explanation",
    "FeatureArrays",
    "ImportResult",
    "InputError",
    "Meme",
    "Model",
    "Options",
    "Prediction",
    "Ranked",
    "Run",
    "StageResult",
    "Tally",
    "VectorImport",
    "ablate",
    "audit",
    "check",
    "copies",
    "demo_dataset",
    "export",
    "extract",
    "fit_captioner",
    "fit_hate_text",
    "fit_image_sentiment",
    "fit_text_sentiment",
    "import_features",
    "import_regions",
    "inspect",
    "list_runs",
    "load_features",
    "load_model",
    "predict",
    "rank",
    "read_dataset",
    "share",
    "train",
    "transcribe",
    "write_demo",
]
