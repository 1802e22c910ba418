"""Reading one meme's captions, detected objects and sentiment from the cache, for explanations."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from memefuse.cache.store import read_spec
from memefuse.classifiers.blocks import CAPTION
from memefuse.features.regions.base import RegionSource
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.stages.cached import CachedFeatures


@dataclass
class Findings:
    captions: dict[str, str] = field(default_factory=dict)
    # Highest score first. A `box` is left, top, right and bottom, as shares of the picture's sides.
    objects: list[dict[str, Any]] = field(default_factory=list)
    sentiment: dict[str, dict[str, float]] = field(default_factory=dict)


def read_findings(cached: CachedFeatures, row: int) -> Findings:
    found = Findings()
    for name in cached.results:
        stage = cached.stages[name]
        legend = (read_spec(stage.store.folder) or {}).get("provenance", {})
        classes = legend.get("classes")

        def read(column: str, name: str = name) -> Any:
            return cached.read(Feature(name, column), [row])[0].tolist()

        if isinstance(stage.extractor, RegionSource) and not found.objects:
            width, height = read("size")
            found.objects = [
                {
                    "name": classes[kind] if classes and 0 <= kind < len(classes) else "",
                    "score": score,
                    "box": np.divide(box, [width, height] * 2).tolist(),
                }
                for kind, score, box in zip(*map(read, ("classes", "scores", "boxes")), strict=True)
            ]
        elif CAPTION in stage.extractor.details:
            found.captions[name] = str(cached.read(Feature(name, CAPTION), [row])[0])
        elif "logits" in stage.extractor.vectors and classes:
            logits = np.array(read("logits"))
            # Multi-label classes get a sigmoid each, and others a softmax.
            is_each = legend.get("multi_label")
            total = np.logaddexp(0, logits) if is_each else np.logaddexp.reduce(logits)
            shares = np.exp(logits - total)
            found.sentiment[name] = dict(zip(classes, shares.tolist(), strict=True))
    return found
