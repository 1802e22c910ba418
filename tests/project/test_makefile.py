"""What `make` runs, and what it installs first."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import PACKAGES, ROOT
from packing import pack_zip

PIP = '#!/bin/sh\necho "$*" >> pip.log\n'


def make(*arguments, check=True, path=None, **options):
    environment = {"PATH": path or os.environ["PATH"]}
    command = ["make", "-f", ROOT / "Makefile", *arguments]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=check, **options
    )


@pytest.fixture
def installs():
    """Runs make in an environment whose programs do nothing, and gives what pip was asked for."""
    Path("pyproject.toml").touch()
    Path(".venv/bin").mkdir(parents=True)
    for name in ("pip", "memefuse", "pytest"):
        Path(".venv/bin", name).write_text(PIP if name == "pip" else "#!/bin/sh\n")
        Path(".venv/bin", name).chmod(0o755)

    def run(*arguments):
        Path("pip.log").write_text("")
        make("TORCH_INDEX=", f"PYTHON={sys.executable}", *arguments)
        return [line.split()[-1] for line in Path("pip.log").read_text().splitlines()]

    return run


def test_an_extra_is_installed_once_when_it_is_first_needed(installs):
    assert installs() == ["torchvision", ".[int8,lmdb,sentences]"]
    assert installs("train") == []
    assert installs("features", "ARGS=--workers 2") == [".[ray]"]
    assert installs("test") == [".[test]"]
    assert installs("test", "features", "ARGS=--ray auto") == []


LISTS = """#!/bin/sh
echo 'List of available languages in "/tessdata/" (2):'; echo {}; echo eng
"""
# As `conda create -y -q -p FOLDER`.
CREATES = 'mkdir -p "$5/bin" && cp reads-bengali "$5/bin/tesseract"'


def write_program(path, text):
    Path(path).write_text(text)
    Path(path).chmod(0o755)


@pytest.fixture
def machine(installs):
    """Runs make with only these installers on the PATH. Gives its result, and those that it ran."""
    installs("inspect")
    write_program(".venv/bin/memefuse", "#!/bin/sh\necho rows\n")
    write_program("reads-bengali", LISTS.format("ben"))
    (folder := Path("tools").absolute()).mkdir()
    for name in ("make", "sh", "cp", "grep", "id", "ln", "mkdir", "rm", "touch", "tr", "uname"):
        (folder / name).symlink_to(shutil.which(name))

    def run(*arguments, **installers):
        for name, body in installers.items():
            name = name.replace("_", "-")
            write_program(folder / name, f"#!/bin/sh\necho {name} >> ran.log; echo noise\n{body}\n")
        Path("ran.log").write_text("")
        done = make(*arguments, check=False, path=str(folder))
        return done, [*dict.fromkeys(Path("ran.log").read_text().split())]

    return run


def test_the_first_job_on_a_users_data_installs_tesseract_without_root(machine):
    installers = {"sudo": "", "apt_get": "exit 100", "mamba": CREATES, "brew": ""}
    for job in (["all"], ["rank", "DATA=demo/inbox"], ["inspect", "DATA=memes"], ["test"]):
        assert machine(*job, **installers)[1] == []
    done, ran = machine("rank", "DATA=memes")
    assert (done.returncode, done.stdout, ran) == (0, "rows\n", ["apt-get", "mamba"])
    assert "ben" in subprocess.check_output([".venv/bin/tesseract"], text=True).split()
    done, ran = machine("tesseract")
    assert (done.returncode, ran) == (0, [])


def test_a_job_goes_on_without_tesseract_and_only_its_target_tries_again(machine):
    done, ran = machine("train", "DATA=memes", micromamba="exit 1", brew="exit 1")
    assert (done.returncode, done.stdout, ran) == (0, "rows\n", ["micromamba"])
    assert "marked as unread" in done.stderr
    assert machine("predict", "DATA=memes")[1] == []
    done, ran = machine("tesseract")
    assert (bool(done.returncode), ran) == (True, ["micromamba", "brew"])
    assert machine("tesseract", micromamba=CREATES)[0].returncode == 0


def test_a_tesseract_of_the_users_own_is_left_as_it_is(machine):
    write_program(".venv/bin/tesseract", own := LISTS.format("deu"))
    assert machine("tesseract", conda=CREATES)[0].returncode
    assert Path(".venv/bin/tesseract").read_text() == own


def make_index(folder, version):
    """A package index with an empty torch and torchvision."""
    for name in ("torch", "torchvision"):
        wheel = Path(folder, name, f"{name}-{version}-py3-none-any.whl")
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files = {"METADATA": about, "WHEEL": "Wheel-Version: 1.0\n"}
        pack_zip(wheel, {f"{name}-{version}.dist-info/{n}": text for n, text in files.items()})
        wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">wheel</a>')
    return Path(folder).absolute().as_uri()


@pytest.mark.parametrize(("is_reachable", "version"), [(True, "0.1"), (False, "0.2")])
def test_torch_and_torchvision_come_from_one_index(is_reachable, version, installs):
    own = make_index("cpu", "0.1") if is_reachable else Path("absent").absolute().as_uri()
    usual = make_index("usual", "0.2")
    Path("pip.conf").write_text(
        f"[global]\nindex-url={usual}\nextra-index-url={usual}\nfind-links={usual}/torch\n"
        "disable-pip-version-check=yes\n"
    )
    dry = f'PIP_CONFIG_FILE=pip.conf {sys.executable} -m pip "$@" --dry-run --ignore-installed'
    Path(".venv/bin/pip").write_text(f'#!/bin/sh\ncase "$*" in *torch*) {dry}; esac\n')
    said = make("inspect", f"TORCH_INDEX={own}", f"PYTHON={sys.executable}").stderr
    assert f"Would install torch-{version} torchvision-{version}" in said
    assert ("could not be used" in said) != is_reachable


def test_help_lists_every_job_and_benchmark():
    listed = set(make("help", cwd=ROOT).stdout.split())
    targets = set(re.findall(r"^([a-z][\w-]*):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert targets | {"speed", "table", "visualbert"} <= listed


def test_a_benchmark_is_chosen_by_its_name():
    ready = ["-n", "-o", ".venv/.with-dev", "DATA=memes"]
    assert "benchmarks/speed.py" in make(*ready, "bench", cwd=ROOT).stdout
    assert "benchmarks/papers.py text" in make(*ready, "bench", "NAME=text", cwd=ROOT).stdout
    assert "NAME is one of" in make(*ready, "bench", "NAME=no", cwd=ROOT, check=False).stderr


def test_make_forwards_values_as_they_were_typed():
    data = "my memes/it's $HOME; `true`"
    ready = ["-o", ".venv/.installed", "-o", ".venv/.tried-tesseract"]
    command = ["make", "-n", *ready, "train", f"DATA={data}", "RECIPE=$(a"]
    environment = {"PATH": os.environ["PATH"], "OUT": "not for make"}
    printed = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert shlex.split(printed) == [".venv/bin/memefuse", "train", data, "--recipe", "$(a"]


def test_compare_takes_several_runs():
    ready = ["-n", "-o", ".venv/.installed", "-o", ".venv/.tried-tesseract"]
    printed = make(*ready, "compare", "RUNS=old it's", "DATA=my memes").stdout
    assert shlex.split(printed)[1:] == ["compare", "old", "it's", "my memes"]


def test_make_uses_detectron2s_environment_once_it_is_whole(tmp_path):
    def program(*values):
        done = ["-o", ".venv/.installed", "-o", ".venv-detectron2/.installed"]
        return make("-n", *done, "features", *values).stdout.split()[0]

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


@pytest.mark.parametrize(
    ("job", "flags"),
    [("train", "--head knn --fusion late"), ("ablate", "--heads knn --fusions late")],
)
def test_head_and_fusion_become_each_commands_own_flags(job, flags):
    printed = make("-n", "-o", ".venv/.installed", job, "HEAD=knn", "FUSION=late").stdout
    assert shlex.split(printed)[1:] == [job, *flags.split()]
