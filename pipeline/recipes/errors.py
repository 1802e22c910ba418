"""Prefixing an error with its place in a recipe or a flag."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from memefuse.classifiers import HeadError
from memefuse.pipeline.errors import InputError


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Re-raise validation and parsing errors as an InputError that starts with `place`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"][:1].lower() + first["msg"][1:]
        problem = "no such setting" if first["type"] == "extra_forbidden" else problem
        raise InputError(f"{place}: `{'.'.join(map(str, first['loc']))}`: {problem}.") from error
    except (InputError, HeadError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{place}: {error}") from error
