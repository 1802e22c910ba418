"""The command line. Results go to stdout; progress, warnings and errors go to stderr."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from tqdm import tqdm

from memefuse.cache.files import NO_ROOM
from memefuse.pipeline.cli.audit_command import audit
from memefuse.pipeline.cli.cache_commands import cache
from memefuse.pipeline.cli.compare_command import compare
from memefuse.pipeline.cli.data_commands import check, demo, features, inspect, transcribe
from memefuse.pipeline.cli.fit_commands import fit
from memefuse.pipeline.cli.scoring_commands import copies, predict, rank, serve
from memefuse.pipeline.cli.training_commands import ablate, runs, share, train
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.recipes.user_files import describe, place_of

RESUME = "Finished work is kept, and the same command goes on from there."
ENDING = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
GRACE_SECONDS = 20.0


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would only say "Aborted!".
            raise InterruptedError("interrupted") from None


@click.group(
    cls=_Commands,
    commands=[
        demo,
        inspect,
        features,
        transcribe,
        train,
        ablate,
        predict,
        rank,
        serve,
        copies,
        audit,
        runs,
        compare,
        share,
        fit,
        cache,
        check,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="memefuse")
def memefuse() -> None:
    """Detect hateful memes: run heavy models once, then train cheap heads on the cache.

    DATA is a dataset folder, a manifest, an archive or a .toml file. To try the commands on sample
    memes, start with `memefuse demo`.
    """


class _Messages(logging.Handler):
    """Prints log records without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        tqdm.write(prefix + printable(record.getMessage()), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 on success, 2 for a mistake in the input, 128 + N on signal N, or else 1."""
    # By default OpenMP's threads spin while they wait. Beside any other busy process, that
    # makes a head's many small steps take minutes where they took seconds.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # The collector would walk all that torch imports, again and again, and once more at the end.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # The locale's encoding may lack a meme's script, as it does for a pipe or a file on Windows.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    log, handler = logging.getLogger("memefuse"), _Messages()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with exit_on_signals(), as_input_errors():
            memefuse.main(arguments, prog_name="memefuse")
    except InputError as error:
        place = place_of(error)
        log.error(
            "%s%s", error, f" It arose in {place}." if place and place not in str(error) else ""
        )
        sys.exit(2)
    except Exception as error:
        if place_of(error) and not isinstance(error, InterruptedError | MemoryError):
            log.error("%s", describe(error))  # The user's own code is part of the input.
            sys.exit(2)
        if not isinstance(error, OSError | MemoryError):
            raise
        log.error("%s. %s", _describe(error), RESUME)
        sys.exit(1)
    finally:
        log.removeHandler(handler)


def _describe(error: OSError | MemoryError) -> str:
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return f"no room to write to {error.filename or 'the disk'} ({error.strerror}). Make some"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error).rstrip(".") or "out of memory"


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """On SIGTERM or SIGHUP, clean up as on Ctrl-C and exit with 128 + N. `nohup` still works."""
    status = 0

    def terminate(number: int, _frame: object) -> None:
        nonlocal status
        for each in caught:  # `timeout` and a closing terminal send their signal twice.
            signal.signal(each, signal.SIG_IGN)
        # A finaliser may swallow the exception, and a full pipe may block the way out.
        deadline = threading.Timer(GRACE_SECONDS, os._exit, [status := 128 + number])
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt  # Ray's waits pass on no other.

    is_main = threading.current_thread() is threading.main_thread()
    caught = [each for each in ENDING if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for each in caught:
        signal.signal(each, terminate)
    try:
        yield
    finally:
        if status:  # Whatever error a library has made of it.
            sys.exit(status)
        for each in caught:
            if signal.getsignal(each) is terminate:
                signal.signal(each, signal.SIG_DFL)
