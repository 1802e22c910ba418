"""Reading the DATA argument: one dataset, several, or one with several label columns."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial, wraps
from itertools import combinations
from typing import Any, TypeVar

import click

from memefuse.pipeline.cli.flags import DATASET_FLAGS, Command, cache_flag, decorate
from memefuse.pipeline.data import Dataset, demo_dataset, read_dataset
from memefuse.pipeline.data.dataset_file import is_dataset_file, read_dataset_file
from memefuse.pipeline.data.forms import decision_files
from memefuse.pipeline.data.reader import UnclearFolders, read_unlabelled
from memefuse.pipeline.data.tasks import read_tasks
from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)

Flags = Mapping[str, Any]  # Keywords of `read_dataset`.
Read = TypeVar("Read")


def takes_dataset(command: Command, joins_decisions: bool = False) -> Command:
    """Add DATA and its flags. The command gets `dataset`, and `cache` as it was given."""
    return _with_data(command, _read_one, "[MORE DECISIONS]..." if joins_decisions else None)


def takes_datasets(command: Command) -> Command:
    """Like `takes_dataset`, but `dataset` may be a list, or with --label-columns a dict."""
    return _with_data(command, _read_all, "[MORE DATA]...")


def _with_data(command: Command, read: Callable[..., object], metavar: str | None) -> Command:
    @wraps(command)
    def wrapper(data: str | None, more: Sequence[str] = (), **values: Any) -> None:
        given = {name: values.pop(name, None) for name in (*DATASET_FLAGS, "label_columns")}
        flags = {name: value for name, value in given.items() if value not in (None, (), [], False)}
        if data is None and not flags:
            return command(dataset=demo_dataset(values["cache"]), **values)
        if not (data and all(more)):
            raise InputError("no DATA was given. Name a dataset folder or a manifest file.")
        paths = decision_files.join([data, *more]) if more else [data]
        return command(dataset=read(paths, **flags), **values)

    data = click.argument("data", required=False)
    more = [click.argument("more", metavar=metavar, nargs=-1)] if metavar else []
    return decorate(wrapper, data, *more, *DATASET_FLAGS.values(), cache_flag)


def _read_one(paths: Sequence[Any], **flags: Any) -> Dataset:
    if len(paths) > 1:
        raise InputError(f"{paths[1]}: give one DATA. Only decision files can be several.")
    try:
        return read_dataset(paths[0], **flags)
    except UnclearFolders as error:
        log.warning("%s Until then, the pictures have no labels.", error)
        return read_unlabelled(paths[0])


def _read_all(paths: Sequence[Any], label_columns: Sequence[str] = (), **flags: Any) -> object:
    read: Any = partial(read_tasks, columns=label_columns) if label_columns else read_dataset
    if len(paths) == 1:
        return read(paths[0], **flags)
    if "images" in flags:
        raise InputError("--images is one dataset's. Give it as `images` in a .toml file.")
    each = _read_several(read, paths, flags)
    return {name: [own[name] for own in each] for name in each[0]} if label_columns else each


def read_other_dataset(path: str) -> Dataset:
    """Read the dataset of --test-on with those of DATA's flags that fit it, or by its TOML file."""
    if not path:
        raise InputError("--test-on is empty. Name a dataset folder or a manifest file.")
    if is_dataset_file(path):
        return read_dataset(path)
    given = click.get_current_context().params
    flags = read_dataset_file(data) if (data := given["data"]) and is_dataset_file(data) else {}
    flags |= {name: given[name] for name in DATASET_FLAGS if given[name]}
    flags = {name: flags[name] for name in flags if flags[name] and name not in ("path", "images")}
    dataset, fitting = _read_with_what_fits(read_dataset, path, flags)
    _log_what_fits(path, flags, fitting)
    return dataset


def _read_several(read: Callable[..., Read], paths: Sequence[str], flags: Flags) -> list[Read]:
    """Read each dataset with the flags that fit it. A flag that fits none is an error."""
    found = [_read_with_what_fits(read, path, flags) for path in paths]
    if {name for _, fitting in found for name in fitting} != flags.keys():
        read(paths[0], **flags)  # Raises the error that explains why.
    for path, (_, fitting) in zip(paths, found, strict=True):
        _log_what_fits(path, flags, fitting)
    return [dataset for dataset, _ in found]


def _read_with_what_fits(
    read: Callable[..., Read], path: str, flags: Flags
) -> tuple[Read, Sequence[str]]:
    """Read with the largest subset of flags that works, since its columns or labels may differ."""
    for size in range(len(flags), 0, -1):
        for names in combinations(flags, size):
            with suppress(InputError):
                return read(path, **{name: flags[name] for name in names}), names
    return read(path), ()


def _log_what_fits(path: str, flags: Flags, fitting: Sequence[str]) -> None:
    for name in flags:
        flag = f"--{name.replace('_', '-')}"
        if name in fitting:
            log.info("%s fits %s, which is read with it too", flag, path)
        else:
            log.warning("%s does not fit %s, which is read without it", flag, path)
