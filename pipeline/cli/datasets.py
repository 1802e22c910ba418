"""Reading the DATA argument: one dataset, several, or one with several label columns."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import click

from memefuse.pipeline.cli.flags import CACHE_FLAG, DATASET_FLAGS
from memefuse.pipeline.data import Dataset, demo_dataset, read_dataset
from memefuse.pipeline.data.forms import decision_files
from memefuse.pipeline.data.reader import (
    UnclearFolders,
    is_dataset_file,
    read_tasks,
    read_unlabelled,
)
from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)

Read = TypeVar("Read")
_ABOUT_DATA = (
    "\n\nDATA is a dataset folder, a manifest, an archive or a .toml file. Without it, the "
    "synthetic demo is used."
)


def takes_dataset(command: click.Command, joins_decisions: bool = False) -> None:
    """Add DATA and its flags. The command gets `dataset`, and `cache` as it was given."""
    _add_data(command, _read_one, "[MORE DECISIONS]..." if joins_decisions else None)


def takes_datasets(command: click.Command) -> None:
    """Like `takes_dataset`, but `dataset` may be a list, or with --label-columns a dict."""
    _add_data(command, _read_all, "[MORE DATA]...")


def _add_data(command: click.Command, read: Callable[..., object], metavar: str | None) -> None:
    body: Any = command.callback

    def wrapper(data: str | None, more: Sequence[str] = (), **values: Any) -> Any:
        given = {name: values.pop(name, None) for name in (*DATASET_FLAGS, "label_columns")}
        flags = {name: value for name, value in given.items() if value not in (None, (), [], False)}
        if data is None and not flags:
            return body(dataset=demo_dataset(values["cache"]), **values)
        if not (data and all(more)):
            raise InputError("no DATA was given. Name a dataset folder or a manifest file.")
        paths = decision_files.join([data, *more]) if more else [data]
        return body(dataset=read(paths, **flags), **values)

    data = click.Argument(["data"], required=False)
    more = [click.Argument(["more"], metavar=metavar, nargs=-1)] if metavar else []
    command.params = [data, *more, *command.params, *DATASET_FLAGS.values(), CACHE_FLAG]
    command.callback = wrapper
    if command.help and "DATA is" not in command.help:  # Unless it has its own.
        command.help = inspect.cleandoc(command.help) + _ABOUT_DATA


def _read_one(paths: Sequence[Any], **flags: Any) -> Dataset:
    if len(paths) > 1:
        raise InputError(f"{paths[1]}: give one DATA. Only decision files can be several.")
    try:
        return read_dataset(paths[0], **flags)
    except UnclearFolders as error:
        log.warning("%s Until then, the pictures have no labels.", error)
        return read_unlabelled(paths[0], text_is=flags.get("text_is"))


def _read_all(paths: Sequence[Any], label_columns: Sequence[str] = (), **flags: Any) -> object:
    read: Any = partial(read_tasks, columns=label_columns) if label_columns else read_dataset
    if len(paths) == 1:
        return read(paths[0], **flags)
    if "images" in flags:
        raise InputError("--images is one dataset's. Give it as `images` in a .toml file.")
    each = [_read_one_of_several(read, path, flags) for path in paths]
    return {name: [own[name] for own in each] for name in each[0]} if label_columns else each


def read_other_dataset(path: str) -> Dataset:
    """Read the dataset of --test-on: with DATA's flags, unless it has a .toml file."""
    if not path:
        raise InputError("--test-on is empty. Name a dataset folder or a manifest file.")
    given = {} if is_dataset_file(path) else click.get_current_context().params
    flags = {name: given[name] for name in DATASET_FLAGS if given.get(name) and name != "images"}
    return _read_one_of_several(read_dataset, path, flags)


def _read_one_of_several(read: Callable[..., Read], path: str, flags: Mapping[str, Any]) -> Read:
    try:
        return read(path, **flags)
    except InputError as error:
        advice = f" Flags apply to every dataset. If {path} needs others, give each a .toml file."
        raise InputError(f"{error}{advice if flags else ''}") from error
