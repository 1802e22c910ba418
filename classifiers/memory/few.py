# OLD NAMES: for call sites that are not yet renamed.
from memefuse.classifiers.kernel_heads import RANKING

__all__ = ["RANKING"]
