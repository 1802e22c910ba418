"""Everything that a new head needs, in one place: the base classes, their types and helpers."""

from memefuse.classifiers.blocks import Floats, Inputs, Integers, Labels, take
from memefuse.classifiers.calibration import Calibration, calibrate, fit_calibration, shift_prior
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.folds import hold_out
from memefuse.classifiers.fused import FusedHead, Task
from memefuse.classifiers.fusion import FUSIONS, Concatenation
from memefuse.classifiers.head import (
    FORMAT,
    MODEL_FILE,
    WEIGHTS_FILE,
    Arrays,
    FineTuningContext,
    Head,
    Sample,
    Validation,
    mean_of_seeds,
    pack_json,
    select_prefix,
    unpack_json,
)

# Public aliases.
Bench = FineTuningContext
under = select_prefix

__all__ = [
    "FORMAT",
    "FUSIONS",
    "MODEL_FILE",
    "WEIGHTS_FILE",
    "Arrays",
    "Bench",
    "Calibration",
    "Concatenation",
    "FineTuningContext",
    "Floats",
    "FusedHead",
    "Head",
    "HeadError",
    "Inputs",
    "Integers",
    "Labels",
    "Sample",
    "Task",
    "Validation",
    "calibrate",
    "fit_calibration",
    "hold_out",
    "mean_of_seeds",
    "pack_json",
    "select_prefix",
    "shift_prior",
    "take",
    "under",
    "unpack_json",
]
