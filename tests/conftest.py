import os

import pytest
from hypothesis import settings

from memefuse.pipeline.cli import main

from helpers import Result, make_dataset

# As the command line does. It must be set before torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test has a cache and a working folder of its own."""
    monkeypatch.setenv("MEMEFUSE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    import tiny_models

    folder = tmp_path_factory.mktemp("models")
    tiny_models.save_siglip(folder / "siglip")
    tiny_models.save_text_encoder(folder / "bert")
    tiny_models.save_timm(folder / "resnet")
    return folder


@pytest.fixture(scope="session")
def recipe(models):
    """The default recipe, with tiny models that lie beside it."""
    swaps = {"image": "siglip", "text": "siglip", "bert": "bert", "resnet50": "resnet"}
    tables = [f'[stages.{stage}]\nmodel = "./{model}"\n' for stage, model in swaps.items()]
    path = models / "tiny.toml"
    path.write_text('extends = "default"\n' + "".join(tables))
    return path


@pytest.fixture
def data(tmp_path):
    return make_dataset(tmp_path / "memes")


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def features(cli, data, recipe):
    """Runs `features` on the test dataset with the tiny models."""
    return lambda *flags: cli("features", data, "--recipe", recipe, "--json", *flags)


@pytest.fixture
def train(cli, data, recipe):
    """Runs `train` likewise, into `run/`."""
    return lambda *flags: cli("train", data, "--recipe", recipe, "--out", "run", "--json", *flags)
