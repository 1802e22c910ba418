"""Telling where in a recipe, or in a flag, a mistake lies."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from memefuse.classifiers import HeadError
from memefuse.pipeline.errors import InputError


@contextmanager
def told_at(place: str) -> Iterator[None]:
    """Put the place in front of whatever is wrong there."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"][:1].lower() + first["msg"][1:]
        problem = "no such setting" if first["type"] == "extra_forbidden" else problem
        raise InputError(f"{place}: `{'.'.join(map(str, first['loc']))}`: {problem}.") from error
    except (InputError, HeadError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{place}: {error}") from error
