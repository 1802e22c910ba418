"""The guide "Compare your own idea" runs as it is written, on tiny models."""

import re
import runpy
import shlex
from pathlib import Path

from memefuse.pipeline.recipes.recipe import BUILT_IN

import tiny_vlms
from helpers import ROOT, read_csv


def test_the_guide_runs_as_written(whole_recipe, models, data, cli, tmp_path, monkeypatch):
    swaps = {"toxicity": models / "sst", "vgg16": models / "resnet"}
    swaps["vlm-state"] = tiny_vlms.save_smolvlm(tmp_path / "vlm")
    tiny = whole_recipe.read_text().replace("default", str(BUILT_IN["default"]))
    tiny += "".join(f'stages.{stage}.model = "{path}"\n' for stage, path in swaps.items())
    (default := models / "for-the-guide.toml").write_text(tiny)
    monkeypatch.setitem(BUILT_IN, "default", default)

    page = (ROOT / "docs/own-idea.md").read_text()
    for name, content in re.findall(r"n `(\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(content)
    for program, command in re.findall(r"^(python|memefuse) (.*)", page, re.MULTILINE):
        if program == "python":
            runpy.run_path(command)
        else:
            result = cli(*shlex.split(command))
            assert result.code == 0, result.err
    rows = {row["variant"]: row for row in read_csv(Path("runs/idea/results.csv"))}
    assert {row["status"] for row in rows.values()} == {"ok"}
    assert {"with vlm-state", "with my colours", "my head"} < rows.keys()
