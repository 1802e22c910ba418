"""The `visualbert` stage against transformers."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from memefuse.features.device import Device
from memefuse.features.text_encoder import VisualBert

import references
from contract import inputs_for


@pytest.mark.parametrize("saved_as", ["safetensors", "bin"])
def test_the_visualbert_stage_matches_transformers(saved_as, models, tmp_path):
    folder = shutil.copytree(models / "visualbert", tmp_path / "model")
    memes = inputs_for(VisualBert(model="any"))
    states = references.visualbert_states(folder, memes)
    if saved_as == "bin":  # As the released checkpoints are.
        torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
        (folder / "model.safetensors").unlink()
    for pooling, expected in {"first": lambda s: s[0], "mean": lambda s: s.mean(0)}.items():
        found = VisualBert(model=str(folder), pooling=pooling).load(Device("cpu"))(memes)
        np.testing.assert_allclose(found["embedding"], [*map(expected, states)], atol=1e-4)
