# OLD NAMES: for call sites that are not yet renamed.
from memefuse.classifiers.thresholds import harmless_weight, threshold_figures

__all__ = ["harmless_weight", "threshold_figures"]
