"""The commands on the papers' page run, on tiny models."""

import shlex

import pytest

from memefuse.pipeline.recipes import read_recipe

from helpers import extend
from mute import make_mute
from pages import PAGES, RELEASED, mentions


def documented_commands():
    pages = [page for page in PAGES + RELEASED if page.stem == "papers"]
    return sorted({code for page in pages for code in mentions(page) if code.startswith("--head ")})


def as_flags(variant):
    settings = "".join(f" --set {name}={value}" for name, value in variant.settings.items())
    features = f" --features {','.join(variant.features)}" if variant.features else ""
    return f"--head {variant.head}{settings}{features}"


@pytest.mark.slow
def test_every_command_on_the_papers_page_runs(cli, recipe, models, tmp_path):
    mute = make_mute(tmp_path / "mute")
    swaps = {"resnet": ["vgg16", "vgg19"], "bert": ["mbert", "bangla-bert"]}
    lines = [f'stages.{s}.model = "{models / m}"' for m, stages in swaps.items() for s in stages]
    quick = ["mute", "bilstm-cnn", "bilstm-attention", "finetune", "visualbert"]
    own = extend(recipe, "\n".join([*lines, *(f"heads.{head}.epochs = 1" for head in quick)]))
    variants = read_recipe("mute2022").variants.values()
    # The page gives one command for each kind of MUTE's rows. These are the others.
    commands = {*documented_commands(), *map(as_flags, variants)}
    assert len(documented_commands()) > 15 and len(commands) > 22
    for command in sorted(commands):
        result = cli("train", mute, "--recipe", own, "--seeds", 1, "--json", *shlex.split(command))
        assert result.json["test"]["used"] == 12, command
