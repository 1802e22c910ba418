"""The rules of the layout, the packaging and the Makefile."""

import ast
import os
import re
import shlex
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from memefuse.classifiers import HEADS

from helpers import ROOT, run_without

PACKAGES = ["cache", "classifiers", "features", "pipeline"]
HEAVY = ["torch", "transformers", "timm", "lightgbm", "sklearn", "scipy", "huggingface_hub"]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", ["cache", "classifiers", "features"])
def test_the_lower_packages_import_only_themselves(package):
    names = {name for path in (ROOT / package).rglob("*.py") for name in imported_names(path)}
    assert {name.split(".")[1] for name in names if name.startswith("memefuse.")} == {package}


# Each part of `pipeline` imports only from the lines above its own.
LAYERS = [
    "errors workers",
    "paths ownership",
    "options",
    "data recipes cluster",
    "stages",
    "matching",
    "evaluation runs",
    "report",
    "training ablation predicting fitting importing checking deduplicating moved",
    "auditing",
    "__init__",
    "cli",
]


def import_graph():
    """Each module's imports of the others, those in functions and for type checking too."""
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    parts = (path.relative_to(ROOT).with_suffix("").parts for path in paths)
    modules = [".".join(["memefuse", *each]).removesuffix(".__init__") for each in parts]
    return {
        module: {n if n in modules else n.rpartition(".")[0] for n in imported_names(path)}
        & {*modules} - {module}
        for module, path in zip(modules, paths, strict=True)
    }


def test_no_imports_go_in_a_circle():
    graph = import_graph()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 200


def test_the_parts_of_the_pipeline_keep_to_their_layers():
    layer = {part: number for number, line in enumerate(LAYERS) for part in line.split()}
    edges = {
        tuple([*name.split("."), "__init__"][2] for name in (module, other))
        for module, others in import_graph().items()
        for other in others
        if other.startswith("memefuse.pipeline")
    }
    assert [(a, b) for a, b in edges if a != b and layer[a] <= layer[b]] == []


def test_the_pipeline_knows_no_particular_head():
    heads = {kind.__name__ for head in HEADS.values() for kind in head.__mro__} - {"Head"}
    names = {name for path in (ROOT / "pipeline").rglob("*.py") for name in imported_names(path)}
    assert {
        name.rpartition(".")[2] for name in names if name.startswith("memefuse")
    } & heads == set()


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = [
        *project["dependencies"],
        *(n for name in extras.keys() - {"dev"} for n in extras[name]),
    ]
    declared = {re.match(r"[\w-]+", line)[0] for line in lines}
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    names = {name.split(".")[0] for path in paths for name in imported_names(path)}
    owners = packages_distributions()
    undeclared = {
        name
        for name in names - sys.stdlib_module_names - {"memefuse"}
        if not declared & {owner.lower().replace("_", "-") for owner in owners.get(name, ())}
    }
    # The first comes from conda-forge, and the others with pydantic and Jinja.
    assert undeclared <= {"detectron2", "pydantic_core", "markupsafe"}


@pytest.mark.parametrize("command", ["--help", "inspect"])
def test_light_commands_import_no_heavy_library(command):
    result = run_without(HEAVY, command)
    assert result.code == 0, result.err


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent for package in PACKAGES for path in (ROOT / package).rglob("*.py")}
    assert set(listed) == {".".join(["memefuse", *f.relative_to(ROOT).parts]) for f in folders}


def test_make_forwards_values_as_they_were_typed():
    data = "my memes/it's $HOME; `true`"
    command = ["make", "-n", "-o", ".venv/.installed", "train", f"DATA={data}", "RECIPE=$(a"]
    environment = {"PATH": os.environ["PATH"], "OUT": "not for make"}
    printed = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert shlex.split(printed) == [".venv/bin/memefuse", "train", data, "--recipe", "$(a"]


def test_make_uses_detectron2s_environment_once_it_is_whole(tmp_path):
    def program(*values):
        done = ["-o", ".venv/.installed", "-o", ".venv-detectron2/.installed"]
        command = ["make", "-n", "-f", ROOT / "Makefile", *done, "features", *values]
        return subprocess.check_output(
            command, env={"PATH": os.environ["PATH"]}, text=True
        ).split()[0]

    (tmp_path / ".venv-detectron2/conda-meta").mkdir(parents=True)
    assert program("RECIPE=full") == ".venv/bin/memefuse"
    (tmp_path / ".venv-detectron2/conda-meta/detectron2-0.6.json").touch()
    assert (
        program("RECIPE=full") == program("DETECTOR=detectron2") == ".venv-detectron2/bin/memefuse"
    )
    assert program("DETECTOR=detr") == ".venv/bin/memefuse"


def test_a_host_runs_the_checkout_itself_and_installs_nothing(tmp_path):
    for name in ("Makefile", *PACKAGES):
        (tmp_path / name).symlink_to(ROOT / name)
    Path("benchmarks").mkdir()
    Path("benchmarks/feed.py").write_text("import memefuse.cache as c; print(c.__file__)")
    command = ["make", "-s", "check-host", "bench-feed-host", f"PYTHON={sys.executable}"]
    printed = subprocess.check_output(
        [*command, "ARGS=--help"], env={"PATH": os.environ["PATH"]}, text=True
    )
    assert printed.startswith("Usage: memefuse check")
    assert printed.endswith(f"{tmp_path}/.links/memefuse/cache/__init__.py\n")
    assert not Path(".venv").exists()
