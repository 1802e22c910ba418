import pytest

from memefuse.pipeline.recipes.recipe import BUILT_IN


@pytest.fixture
def tiny_default(whole_recipe, models, monkeypatch):
    """The name `default`, and so every recipe that extends it, stands for the tiny models."""
    swaps = {"toxicity": "sst", "mpnet": "bert", "labse": "bert", "vgg16": "resnet"}
    tiny = whole_recipe.read_text().replace("default", str(BUILT_IN["default"]))
    tiny += "".join(f'stages.{stage}.model = "./{model}"\n' for stage, model in swaps.items())
    (path := models / "for-examples.toml").write_text(tiny)
    monkeypatch.setitem(BUILT_IN, "default", path)
    return path
