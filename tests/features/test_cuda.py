"""What only a CUDA device can show. `make test-host` runs this from a bare checkout."""

import numpy as np
import pytest
import torch

from memefuse.features.device import Device
from memefuse.pipeline import Options, check, export, extract, read_dataset

from contract import inputs_for
from helpers import cosines, extend, make_dataset
from tiny_extractors import every_extractor, tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@every_extractor
def test_half_precision_on_cuda_agrees_with_the_cpu(kind, models):
    extractor = tiny(kind, models)
    gpu, cpu = (extractor.load(Device(name))(inputs_for(extractor)) for name in ("cuda", "cpu"))
    assert list(gpu) == list(cpu)
    # Untrained detectors and captioners choose among near ties, which rounding can turn.
    # Scores that are differences of near numbers can turn too.
    if not extractor.details and kind not in ("zero-shot", "ranking", "vlm-state"):
        assert min(cosines(gpu[name], cpu[name]).min() for name in extractor.vectors) > 0.999


def test_batches_that_run_at_once_give_each_meme_its_own_row(recipe, tmp_path):
    dataset = read_dataset(make_dataset(tmp_path / "memes", [("train", 23)]))
    # With every box kept, their mean does not depend on how rounding orders them.
    recipe = extend(recipe, "stages.regions.min_score = 0.0")
    features = ["image", "image.grid", "text", "regions"]

    def stored(device):
        folder = tmp_path / f"cache-{len([*tmp_path.glob('cache-*')])}"
        options = Options(cache=folder, recipe=recipe, device=device, batch_size=3)
        results = extract(dataset, features, options=options)
        assert [result.computed for result in results.values()] == [23] * 3
        export(dataset, folder / "rows.npz", features, options=options)
        return np.load(folder / "rows.npz")

    gpu, cpu = stored("cuda"), stored("cpu")
    for name in ("image.embedding", "image.grid", "text.embedding", "regions.pooled"):
        found, expected = (rows[name].reshape(23, -1) for rows in (gpu, cpu))
        assert cosines(found, expected).min() > 0.999, name
        # Tiny models give similar rows, so a swap could pass the line above.
        nearest = cosines(found[:, None], expected[None]).argmax(1)
        assert nearest.tolist() == list(range(23)), name


def test_check_passes():
    report = check("cuda")
    assert [each for each in report["extractors"] if not each["passed"]] == []
    assert report["passed"], report["rates_error"]
