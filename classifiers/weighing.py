"""`WeighingHead`: a base class that learns feature weights, to limit the harm of poor features."""

from collections.abc import Mapping
from typing import Any, ClassVar

from memefuse.classifiers.base import FusedHead
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.relevance import learn_weights


class WeighingHead(FusedHead):
    """Base class of heads that scale each feature by a learned relevance before training.

    Attributes:
        weigh_features: Whether to learn the weights. It applies to concat fusion of several
            features.
    """

    # A weight of this size is halved, and smaller ones shrink more.
    small_share: ClassVar[float] = 0.0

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
