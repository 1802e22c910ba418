"""Whether two aligned pictures say the same."""

import numpy as np

from memefuse.pipeline.matching.alignment import Grey, Placement, blur, overlay


def compare(first: Grey, second: Grey, placement: Placement) -> float | None:
    """Their similarity, if one is a copy of the other."""
    if (both := overlay(first, second, placement)) is None:
        return None
    a, b = (blur(grey, 0.8) - blur(grey, 2.5) for grey in both)
    changed = np.abs(a - b) > 20
    return float(np.corrcoef(a.ravel(), b.ravel())[0, 1]) if changed.mean() < 0.002 else None
