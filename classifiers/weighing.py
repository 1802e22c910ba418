"""A head that learns how much each feature is worth, so that a poor one does little harm."""

from collections.abc import Mapping
from typing import Any, ClassVar

from memefuse.classifiers.base import FusedHead
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.relevance import learn_weights


class WeighingHead(FusedHead):
    small_share: ClassVar[float] = 0.0  # A share of this size is halved, and less is cut further.

    weigh_features: bool = True

    def settings_in_effect(self, features: int) -> dict[str, Any]:
        unused = set() if self._weighs(features) else {"weigh_features"}
        return self.model_dump(exclude_none=True, exclude=unused)

    def _weighs(self, features: int) -> bool:
        # The other fusions have weights of their own, or a model for each feature.
        return self.weigh_features and self.fusion == "concat" and features > 1

    def _weigh_features(
        self, x: Floats, widths: Mapping[str, int], y: Integers, groups: Integers
    ) -> Floats | None:
        if self._weighs(len(widths)):
            shares = learn_weights(x, [*widths.values()], y, groups)
            shares *= shares / (shares + self.small_share)
            return shares / float(shares.sum())
        return None
