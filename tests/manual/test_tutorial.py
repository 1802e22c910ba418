"""The tutorial runs as it is written, on tiny models."""

import re
import shlex
from pathlib import Path

import pytest

from memefuse.pipeline.recipes.recipe import BUILT_IN

from helpers import (
    ROOT,
    lettered,
    save_picture,
    scores,
    write_xlsx,
)


def test_the_tutorial_runs_as_written(recipe, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "default", recipe.with_name("as-default.toml"))
    tiny = recipe.with_name("whole.toml").read_text()
    BUILT_IN["default"].write_text(tiny.replace("default", f"{ROOT}/pipeline/recipes/default.toml"))
    rows = [["picture", "words", "verdict"]]
    for number in range(40):
        save_picture(tmp_path / f"memes/{number}.png", number, tint=(127 * (number % 2), 0, 0))
        rows.append([f"{number}.png", f"meme {number}", ["keep", "remove"][number % 2]])
    write_xlsx(tmp_path / "memes/labels.xlsx", Sheet1=rows)
    Path("inbox").mkdir()
    lettered({(20, 20): "good morning"}).save("inbox/first.png")
    page = (ROOT / "docs/tutorial.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^memefuse (.*)", page, re.MULTILINE)
    assert len(commands) >= 5
    for command in commands:
        result = cli(*shlex.split(command, comments=True))
        assert result.code == 0, result.err
    [source] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(source, names := {})
    assert names["said"].proba == pytest.approx(scores(Path("scores.csv"))["first.png"], abs=1e-4)
    assert "good morning" in Path("review.html").read_text()
