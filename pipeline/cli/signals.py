"""Ending a command on SIGTERM or SIGHUP as on an error, so that it cleans up after itself."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENDING = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


class _Terminated(BaseException):
    """No SystemExit, which would pass for a fault of the plugin that is being loaded."""


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Unwind the block, and exit with 128 plus the signal's number. `nohup` keeps its effect."""

    def terminate(number: int, _frame: object) -> None:
        for each in caught:  # `timeout` and a closing terminal send their signal twice.
            signal.signal(each, signal.SIG_IGN)
        raise _Terminated(number)

    is_main = threading.current_thread() is threading.main_thread()
    caught = [each for each in ENDING if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for each in caught:
        signal.signal(each, terminate)
    try:
        yield
    except _Terminated as ending:
        sys.exit(128 + ending.args[0])
    finally:
        for each in caught:
            if signal.getsignal(each) is terminate:
                signal.signal(each, signal.SIG_DFL)
