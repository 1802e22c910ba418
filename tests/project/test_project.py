"""The rules of the layout and the packaging."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions

import pytest

from memefuse.classifiers import HEADS

from helpers import PACKAGES, ROOT, run_without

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
    "errors workers docstrings",
    "paths ownership",
    "options",
    "data recipes cluster",
    "stages",
    "matching",
    "evaluation runs",
    "report",
    "training ablation predicting fitting importing checking deduplicating extracting sharing",
    "auditing comparing serving",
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
        *(n for name in extras.keys() - {"dev", "docs", "test"} for n in extras[name]),
    ]
    declared = {re.match(r"[\w-]+", line)[0] for line in lines}
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    names = {name.split(".")[0] for path in paths for name in imported_names(path)}
    owners = packages_distributions()
    undeclared = {
        name
        for name in names - sys.stdlib_module_names - {"memefuse"}
        if not declared & {owner.lower().replace("_", "-") for owner in owners.get(name, [name])}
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
