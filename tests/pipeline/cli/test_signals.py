"""SIGTERM and SIGHUP end a command as cleanly as an error does."""

import os
import signal
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from memefuse.pipeline import cluster
from memefuse.pipeline.cli import exit_on_signals

from helpers import run_python, write_csv

# It signals itself as it first opens a file with that name, and again at each step of cleaning up.
SIGNALLED = """
import os, signal, sys
from memefuse.pipeline.cli import main
from memefuse.pipeline.data.media import decoders

name, opened, disposition, *arguments = sys.argv[1:]
number, parent, sent = signal.Signals[name], os.getpid(), []
signal.signal(number, signal.Handlers[disposition])
decoders.start_workers(1)
print(decoders._idle[parent][0].process.pid, flush=True)

def send(event, details):
    is_first = event == "open" and opened in str(details[0]) and os.path.exists(details[0])
    if os.getpid() == parent and (event == "os.remove" if sent else is_first):
        sent.append(event)
        signal.raise_signal(number)

sys.addaudithook(send)
main(arguments)
"""


@pytest.fixture
def training(cli):
    rows = [[f"{'sun' if n % 2 else 'rain'} {n}", n % 2] for n in range(60)]
    command = ["train", write_csv(Path("texts.csv"), [["text", "label"], *rows]), "--head", "ngram"]
    assert cli(*command, "--out", "run").code == 0
    return command


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_predict_leaves_its_journal_and_no_worker(name, training, cli):
    Path("out").mkdir()
    command = ["predict", "run", "texts.csv", "--out", "out/scores.csv"]
    done = run_python(SIGNALLED, name, "/out/.", "SIG_DFL", *command)
    assert done.code == 128 + signal.Signals[name] and "Traceback" not in done.err
    assert [path.suffix for path in files_in("out")] == [".partial"]
    assert "going on from" in cli(*command).err and [*files_in("out")] == [Path("out/scores.csv")]
    with pytest.raises(ProcessLookupError):
        os.kill(int(done.out), 0)


def test_train_leaves_no_draft_and_keeps_the_earlier_run(training):
    before = files_in("run")
    done = run_python(SIGNALLED, "SIGTERM", ".draft-", "SIG_DFL", *training, "--out", "run")
    assert done.code == 143 and files_in("run") == before


def test_under_nohup_a_hangup_changes_nothing(training):
    command = ["predict", "run", "texts.csv", "--out", "out/scores.csv"]
    assert run_python(SIGNALLED, "SIGHUP", "/out/.", "SIG_IGN", *command).code == 0
    assert [*files_in("out")] == [Path("out/scores.csv")]


def test_ray_does_not_keep_the_handler_and_nor_does_a_finished_command(monkeypatch):
    ray = Mock(is_initialized=lambda: False)
    ray.init = lambda *_, **__: signal.signal(signal.SIGTERM, print)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(cluster, "find_spec", bool)
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with exit_on_signals():
        own = signal.getsignal(signal.SIGTERM)
        with cluster.connected(None):
            assert signal.getsignal(signal.SIGTERM) is own
    assert signal.signal(signal.SIGTERM, before) == signal.SIG_DFL != own


# SIGTERM arrives within `step`, which stands for a library's code.
IN_A_LIBRARY = """
import signal, time
from memefuse.pipeline import cli

def send(*_):
    signal.raise_signal(signal.SIGTERM)

def like_ray():
    try:
        send()
    except KeyboardInterrupt:
        raise KeyboardInterrupt from None
    except BaseException:
        pass

def like_an_import():
    try:
        send()
    except BaseException as error:
        raise ImportError from error

def in_a_finaliser():
    cli.GRACE_SECONDS = 0.1
    type("Handle", (), {{"__del__": send}})()
    time.sleep(30)

with cli.exit_on_signals():
    {step}()
    print("It went on.", flush=True)
"""


@pytest.mark.parametrize("step", ["like_ray", "like_an_import", "in_a_finaliser"])
def test_a_library_cannot_swallow_the_signal_or_make_an_error_of_it(step):
    done = run_python(IN_A_LIBRARY.format(step=step))
    assert (done.code, done.out) == (143, "")
