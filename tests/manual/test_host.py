"""A GPU host has the packages that docs/guides/scale.md lists, and cannot install others."""

import os
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers import ROOT

FOR_MODELS = ["torch", "torchvision", "transformers", "timm", "py3langid"]
FOR_THE_REST = ["click", "h5py", "platformdirs", "pydantic", "threadpoolctl", "pytest"]


def with_dependencies(names):
    found, waiting = set(), [Requirement(name) for name in names]
    while waiting:
        wanted = waiting.pop()
        if (name := canonicalize_name(wanted.name)) not in found:
            found.add(name)
            needs = map(Requirement, requires(name) or ())
            waiting += [need for need in needs if not need.marker or need.marker.evaluate()]
    return found


@pytest.mark.slow
def test_check_needs_only_the_packages_that_the_docs_list():
    listed = FOR_MODELS + FOR_THE_REST
    assert all(name in (ROOT / "docs/guides/scale.md").read_text() for name in listed)
    present = with_dependencies(listed) | {"memefuse"}
    absent = [
        module
        for module, owners in packages_distributions().items()
        if not present & set(map(canonicalize_name, owners))
    ]
    assert {"sklearn", "pyarrow", "charset_normalizer"} <= set(absent)
    # Python reads this file as it starts, so the decode workers lack them too.
    Path("sitecustomize.py").write_text(f"import sys; sys.modules |= dict.fromkeys({absent})")
    tests = [ROOT / "tests/pipeline/checking/test_check.py", ROOT / "tests/features/test_cuda.py"]
    tests += ["-k", "sound_machine"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--basetemp", "inner", *tests],
        env={**os.environ, "PYTHONPATH": str(Path.cwd()), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
