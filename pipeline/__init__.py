"""memefuse's Python API: the command line's operations as functions. See docs/reference/api.md."""

from memefuse.pipeline.ablation.ablate import Ablation, ablate
from memefuse.pipeline.auditing.audit import audit
from memefuse.pipeline.checking.check import check
from memefuse.pipeline.comparing.compare import compare
from memefuse.pipeline.data import Dataset, Meme, demo_dataset, read_dataset
from memefuse.pipeline.data.demo import DemoFolder, write_demo
from memefuse.pipeline.data.summary import inspect
from memefuse.pipeline.deduplicating import Copies, Copy, copies
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.arrays import FeatureArrays, load_features
from memefuse.pipeline.extracting import extract
from memefuse.pipeline.fitting.bengali_hate import fit_bengali_hate
from memefuse.pipeline.fitting.captioner import fit_captioner
from memefuse.pipeline.fitting.hate import fit_hate_text
from memefuse.pipeline.fitting.sentiment import fit_image_sentiment, fit_text_sentiment
from memefuse.pipeline.importing.regions import ImportResult, import_regions
from memefuse.pipeline.importing.vectors import VectorImport, import_features
from memefuse.pipeline.options import Options
from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.predict import Tally, predict
from memefuse.pipeline.predicting.prediction import Explanation, Prediction
from memefuse.pipeline.predicting.rank import Ranked, rank
from memefuse.pipeline.predicting.trained import load_model
from memefuse.pipeline.runs.listing import list_runs
from memefuse.pipeline.runs.run_folder import Run
from memefuse.pipeline.serving.serve import serve
from memefuse.pipeline.sharing import share
from memefuse.pipeline.stages.export import export
from memefuse.pipeline.stages.extraction import StageResult
from memefuse.pipeline.stages.transcribe import transcribe
from memefuse.pipeline.training.train import train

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
    "compare",
    "copies",
    "demo_dataset",
    "export",
    "extract",
    "fit_bengali_hate",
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
    "serve",
    "share",
    "train",
    "transcribe",
    "write_demo",
]
