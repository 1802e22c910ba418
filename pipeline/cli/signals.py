"""Ending a command on SIGTERM or SIGHUP as on Ctrl-C, so that it cleans up after itself."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENDING = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
GRACE_SECONDS = 20.0


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Unwind the block, and exit with 128 plus the signal's number. `nohup` keeps its effect."""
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
