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
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)

Flags = Mapping[str, Any]  # Keywords of `read_dataset`.
Read = TypeVar("Read")

NO_DATA = "no DATA was given. Name a dataset folder or a manifest file."


def takes_dataset(command: Command, joins_decisions: bool = False) -> Command:
    """Add DATA and its flags. The command gets `dataset`, and `cache` as it was given."""

    @wraps(command)
    def wrapper(data: str | None, more: Sequence[str] = (), **values: Any) -> None:
        flags = _take_flags(values)
        paths: Sequence[Any] = decision_files.join([data or "", *more]) if more else [data]
        if len(paths) > 1:
            raise InputError(f"{more[0]}: give one DATA. Only decision files can be several.")
        try:
            dataset = _read_one(paths[0], flags, values["cache"])
        except UnclearFolders as error:
            log.warning("%s Until then, the pictures have no labels.", error)
            dataset = read_unlabelled(data or "")
        command(dataset=dataset, **values)

    data = click.argument("data", required=False)
    more = [click.argument("more", metavar="[MORE DECISIONS]...", nargs=-1)] * joins_decisions
    return decorate(wrapper, data, *more, *DATASET_FLAGS.values(), cache_flag)


def takes_datasets(command: Command) -> Command:
    """Like `takes_dataset`, but `dataset` may be a list, or with --label-columns a dict."""

    @wraps(command)
    def wrapper(data: str | None, more: Sequence[str], **values: Any) -> None:
        flags, columns = _take_flags(values), values.pop("label_columns", None)
        if (more or columns) and not all([data, *more]):
            raise InputError(NO_DATA)
        paths: Sequence[Any] = decision_files.join([data, *more]) if data and more else [data]
        if len(paths) > 1 and "images" in flags:
            raise InputError("--images is one dataset's. Give it as `images` in a .toml file.")
        if columns:
            _check_columns(columns, flags)
            each = _read_several(partial(read_tasks, columns=columns), paths, flags)
            command(dataset={name: [own[name] for own in each] for name in each[0]}, **values)
        elif len(paths) > 1:
            command(dataset=_read_several(read_dataset, paths, flags), **values)
        else:
            command(dataset=_read_one(paths[0], flags, values["cache"]), **values)

    data, more = (
        click.argument("data", required=False),
        click.argument("more", metavar="[MORE DATA]...", nargs=-1),
    )
    return decorate(wrapper, data, more, *DATASET_FLAGS.values(), cache_flag)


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


def _take_flags(values: dict[str, Any]) -> Flags:
    flags = {name: values.pop(name) for name in DATASET_FLAGS}
    return {name: value for name, value in flags.items() if value not in (None, (), False)}


def _read_one(data: str | None, flags: Flags, cache: str | None) -> Dataset:
    if data == "" or (data is None and flags):
        raise InputError(NO_DATA)
    return read_dataset(data, **flags) if data else demo_dataset(cache)


def _check_columns(columns: Sequence[str], flags: Flags) -> None:
    if "label_column" in flags:
        raise InputError("--label-columns cannot go with --label-column. Give only one.")
    if len({*map(fold, columns)}) < len(columns):
        raise InputError(f"--label-columns names a column twice: {','.join(columns)}.")


def _read_several(read: Callable[..., Read], paths: Sequence[str], flags: Flags) -> list[Read]:
    """Read each dataset with the flags that fit it. A flag that fits none is an error."""
    if len(paths) == 1:
        return [read(paths[0], **flags)]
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
