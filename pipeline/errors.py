"""`InputError`, the one exception for a mistake in the user's input, and helpers for messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from memefuse.cache import CacheError
from memefuse.classifiers import HeadError
from memefuse.features import ModelError
from memefuse.features.errors import is_out_of_memory


class InputError(Exception):
    """A mistake that the user can fix, such as a missing file, a bad flag or an absent model.

    The message gives the cause, the place and the way out. The command line prints it without a
    traceback, and exits with status 2.
    """


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Re-raise the errors of `cache`, `features` and `classifiers` as InputError.

    Those packages share no code, so each has its own type. Running out of memory on a device
    becomes MemoryError.
    """
    try:
        yield
    except (CacheError, HeadError, ModelError) as error:
        raise InputError(str(error)) from error
    except RuntimeError as error:
        if is_out_of_memory(error):
            advice = "Free some, choose a smaller model, or try another --device."
            raise MemoryError(f"out of memory. {advice}") from error
        raise


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short where there are many."""
    shown = [str(name)[:80] for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
