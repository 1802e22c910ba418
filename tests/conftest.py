import gc
import os
import shutil
from contextlib import suppress

import pytest

from memefuse.classifiers import auto
from memefuse.features.image_encoder import ImageEncoder
from memefuse.features.ocr import tesseract
from memefuse.pipeline import Options, extract, read_dataset
from memefuse.pipeline.cli import main
from memefuse.pipeline.data.media import decoders
from memefuse.pipeline.recipes import StageRecipe
from memefuse.pipeline.stages.stage import open_stage

from helpers import Result, make_dataset
from shortcuts import InlineWorker, save_blank

# As the command line does. It must be set before torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Tiny models gain nothing from more, and a fork hangs if its parent has used OpenMP's threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

with suppress(ModuleNotFoundError):  # A GPU host runs only tests that do without it.
    from hypothesis import settings

    quick = {"max_examples": 40, "derandomize": True, "deadline": None, "database": None}
    settings.register_profile("quick", **quick)
    settings.load_profile("quick")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test has a cache and a working folder of its own."""
    monkeypatch.setenv("MEMEFUSE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def quickly(monkeypatch, request):
    # Each stage ends with a collection, which would walk every object of every library.
    gc.collect()
    gc.freeze()
    if request.node.get_closest_marker("as_shipped"):
        return
    limits = {"mlp": {"max_checks": 1, "width": 8}}
    monkeypatch.setattr(auto, "LIMITS", {**limits, "linear": {"c": 1.0}})


@pytest.fixture(autouse=True)
def decode_workers(monkeypatch, request):
    """Pictures are decoded in the test's own process, unless it is marked `decode_workers`."""
    decoders.stop_workers()
    if not request.node.get_closest_marker("decode_workers"):
        monkeypatch.setattr(decoders, "Worker", InlineWorker)


@pytest.fixture
def blank_plots(monkeypatch, request):
    """A report's figures are built and not rendered, which would take most of an ablation."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", save_blank)


@pytest.fixture
def filled_cache(cache, request):
    """The cache starts with the rows of `data`. Not for a test that nothing is extracted."""
    if not request.node.get_closest_marker("empty_cache"):
        shutil.copytree(request.getfixturevalue("common_rows"), cache)


@pytest.fixture(scope="session")
def common_rows(tmp_path_factory, whole_recipe):
    folder = tmp_path_factory.mktemp("common")
    dataset = read_dataset(make_dataset(folder / "memes"))
    options = Options(cache=folder / "cache", recipe=whole_recipe)
    extract(dataset, options=options)
    extract(dataset, ["bert", "resnet50"], options=options)
    return folder / "cache"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    import tiny_models

    folder = tmp_path_factory.mktemp("models")
    tiny_models.save_siglip(folder / "siglip")
    tiny_models.save_dual_encoder(folder / "clip")
    tiny_models.save_image_model(folder / "vit")
    tiny_models.save_text_encoder(folder / "bert")
    tiny_models.save_timm(folder / "resnet")
    tiny_models.save_detr(folder / "detr")
    tiny_models.save_faster_rcnn(folder / "rcnn.pth")
    tiny_models.save_blip(folder / "blip")
    image = StageRecipe("siglip-image", ImageEncoder(model="siglip"), (), folder)
    signature = open_stage("image", image, tmp_path_factory.mktemp("cache"), "exact").signature
    tiny_models.save_captioner(folder / "sat", "show-attend-tell", signature)
    tiny_models.save_captioner(folder / "butd", "bottom-up-top-down", signature)
    tiny_models.save_probe(folder / "probe", signature)
    tiny_models.save_classifier(folder / "sst")
    tiny_models.save_classifier(folder / "hate", ("not hateful", "hateful"), seed=1)
    tiny_models.save_t4sa(folder / "t4sa.pth")
    tiny_models.save_visualbert(folder / "visualbert")
    return folder


@pytest.fixture(scope="session")
def whole_recipe(models):
    """The default recipe, with tiny models that lie beside it."""
    swaps = {
        "siglip": ["image", "image-erased", "text", "caption-sat-siglip", "caption-butd-siglip"],
        "bert": [
            "bert",
            "roberta",
            "xlmr",
            "caption-sat-bert",
            "caption-butd-bert",
            "caption-vlm-bert",
        ],
        "resnet": ["resnet50"],
        "detr": ["regions"],
        "sat": ["caption-sat"],
        "butd": ["caption-butd"],
        "blip": ["caption-vlm"],
        "sst": ["text-sentiment"],
        "hate": ["hate-text"],
        "probe": ["image-sentiment"],
        "visualbert": ["visualbert"],
    }
    lines = [f'stages.{s}.model = "./{model}"\n' for model, stages in swaps.items() for s in stages]
    # The tests' memes are so easy that a loss would go on falling for as long as it was let.
    small = "width = 32, fusion_width = 32, learning_rate = 0.01, max_checks = 2"
    lines += [f"heads.{h} = {{{small}}}\n" for h in ("mlp", "rgcl")]
    networks = ("mute", "bilstm-cnn", "bilstm-attention")
    lines += [f"heads.{h}.learning_rate = 0.01\nheads.{h}.epochs = 10\n" for h in networks]
    path = models / "whole.toml"
    path.write_text('extends = "default"\nstages.regions.size = 64\n' + "".join(lines))
    return path


@pytest.fixture(scope="session")
def recipe(whole_recipe):
    """The same, with only `image` and `text` for its features."""
    path = whole_recipe.with_name("tiny.toml")
    path.write_text('extends = "whole.toml"\nfeatures = ["image", "text"]\n')
    return path


@pytest.fixture
def data(tmp_path):
    return make_dataset(tmp_path / "memes")


@pytest.fixture
def no_tesseract(monkeypatch):
    """Call it, and the program is no longer installed."""
    return lambda: monkeypatch.setattr(tesseract, "find_program", lambda: "absent/tesseract")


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


@pytest.fixture
def ablate(cli, data, recipe):
    """Runs `ablate` likewise, into `out/`, with two seeds."""
    common = ["--recipe", recipe, "--out", "out", "--seeds", 2, "--json"]
    return lambda *flags: cli("ablate", data, *common, *flags)
