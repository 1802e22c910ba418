"""The one error that stands for a mistake in the input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from memefuse.cache import CacheError
from memefuse.classifiers import HeadError
from memefuse.features import ModelError
from memefuse.features.errors import is_out_of_memory


class InputError(Exception):
    """Something the user can mend. The message gives the cause, the place and the way out."""


@contextmanager
def as_input_errors() -> Iterator[None]:
    """The three lower packages share no code, so each has an error type; callers get one."""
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
