"""A decode worker: a child process that may crash or hang without harm to its parent."""

import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import IO, Any

from PIL import Image

from memefuse.pipeline.data.media import loader
from memefuse.pipeline.data.media.errors import ImageError, TransientError

MOST_SECONDS = 60.0  # The largest allowed picture takes a few seconds.
PIPE_BYTES = 2**20
# A fork inherits its parent's torch, which a new interpreter takes seconds and 300 MB to import.
# Forking is safe only on Linux.
FORKS = sys.platform == "linux"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Job = Callable[[Any], Any]  # It, its argument and its result are pickled.


class Worker:
    """One worker process. It exits when its stdin closes, so a killed parent leaves no orphan.

    No library's pool will do. In loky's and the standard one, a crash fails every pending job, and
    the workers outlive a killed parent. pebble's cannot start within another pool's process, breaks
    if its idle workers are killed, and needs a `__main__` guard where it cannot fork.
    """

    def __init__(self) -> None:
        self.process = _Fork() if FORKS else _spawn()
        self.status: int | None = None  # The exit status, once it has stopped.

    def ask(self, job: Job, items: Sequence[object]) -> list[Any] | None:
        """Each item's result or ImageError. None if the worker died."""
        requests, answers = self.process.stdin, self.process.stdout
        assert requests and answers
        watchdog = threading.Timer(MOST_SECONDS, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump((job, items), requests)
            requests.flush()
            results, warnings = pickle.load(answers)
        except BaseException as error:
            self.stop()
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                return None
            raise
        finally:
            watchdog.cancel()
        for warning in warnings:
            loader.log.warning("%s", warning)
        return list(results)

    def stop(self) -> None:
        self.process.kill()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError):
                pipe.close()
        self.status = self.process.wait()

    def crash_error(self) -> TransientError:
        return TransientError(
            f"its decoder died twice (status {self.status}): it crashed, ran out of memory, or "
            f"took over {MOST_SECONDS:.0f} seconds"
        )


def serve() -> None:
    """Answer requests on the standard streams until there are no more."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (1, 2):  # What a library prints must not pass for an answer.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    log_buffer = BufferingHandler(capacity=10_000)
    loader.log.handlers, loader.log.propagate = [log_buffer], False
    loader.log.setLevel(logging.WARNING)
    with suppress(EOFError):
        while True:
            _answer(requests, answers, log_buffer)


def _answer(requests: IO[bytes], answers: IO[bytes], log_buffer: BufferingHandler) -> None:
    job, items = pickle.load(requests)
    results = [_attempt(job, item) for item in items]
    warnings = [record.getMessage() for record in log_buffer.buffer]
    # With this protocol, an array goes through the pipe with no copy of its own.
    pickle.dump((results, warnings), answers, protocol=5)
    answers.flush()
    log_buffer.flush()


def _attempt(job: Job, item: object) -> Any:
    try:
        return job(item)
    except ImageError as error:
        return type(error)(str(error))  # A new one, whose traceback holds no pixels.
    except Exception as error:
        return TransientError(f"it cannot be prepared ({type(error).__name__}: {error})")


def _spawn() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **ONE_THREAD},
        start_new_session=True,  # Ctrl-C is for the parent, which has work to save.
    )


class _Fork:
    """A forked worker with `Popen`'s interface. multiprocessing cannot fork in a pool's process."""

    def __init__(self) -> None:
        import fcntl

        Image.init()  # Here once, and not in every worker.
        (their_input, requests), (answers, their_output) = os.pipe(), os.pipe()
        with suppress(OSError):  # A user's pipes have a quota.
            fcntl.fcntl(answers, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._status: int | None = None
        try:
            self.pid = os.fork()
        except OSError:
            for end in (their_input, requests, answers, their_output):
                os.close(end)
            raise
        if not self.pid:
            try:
                _detach_from_parent(their_input, their_output)
                serve()
            finally:
                os._exit(1)
        os.close(their_input)
        os.close(their_output)
        self.stdin, self.stdout = os.fdopen(requests, "wb"), os.fdopen(answers, "rb")

    def kill(self) -> None:
        if self._status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        if self._status is None:
            self._status = 0
            with suppress(ChildProcessError):  # The program reaps its children itself.
                self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self._status


def _detach_from_parent(requests: int, answers: int) -> None:
    """Detach a fork from its parent's terminal, signal handlers, files and threads."""
    # Or the collector would touch, and so copy, the parent's objects, and finalise some.
    gc.freeze()
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.dup2(requests, 0)
    os.dup2(answers, 1)
    os.closerange(3, 1 + max(int(path.name) for path in Path("/proc/self/fd").iterdir()))
    os.environ.update(ONE_THREAD)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
