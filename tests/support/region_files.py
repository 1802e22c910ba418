"""Made-up regions, as other tools save them."""

import base64

import numpy as np


def regions(seed, count=3, width=8):
    random = np.random.default_rng(seed)
    boxes = np.sort(random.uniform(0, 30, (count, 2, 2)), 1).reshape(-1, 4).astype(np.float32)
    return random.normal(size=(count, width)).astype(np.float16).astype(np.float32), boxes


def tsv_line(name, seed, **shape):
    features, boxes = regions(seed, **shape)
    encoded = [base64.b64encode(array.tobytes()).decode() for array in (boxes, features)]
    return "\t".join([str(name), "40", "30", str(len(boxes)), *encoded]) + "\n"
