# OLD NAMES: for call sites that are not yet renamed.
from memefuse.classifiers.neighbours import l2_normalise, row_chunks

__all__ = ["l2_normalise", "row_chunks"]
