"""A head that learns how much each feature is worth, so that a poor one does little harm."""

from collections.abc import Mapping
from typing import ClassVar

from memefuse.classifiers.base import FusedHead
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.relevance import learn_weights


class WeighingHead(FusedHead):
    version = 2
    small_share: ClassVar[float] = 0.0  # A share of this size is halved, and less is cut further.

    weigh_features: bool = True

    def _weigh_features(
        self, x: Floats, widths: Mapping[str, int], y: Integers, groups: Integers
    ) -> Floats | None:
        # The other fusions have weights of their own, or a model for each feature.
        if self.weigh_features and self.fusion == "concat" and len(widths) > 1:
            shares = learn_weights(x, [*widths.values()], y, groups)
            shares *= shares / (shares + self.small_share)
            return shares / float(shares.sum())
        return None
