"""Checking and opening the output files that `--out` and `--report` name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from memefuse.cache import write_atomically
from memefuse.pipeline.data.pictures import EXTENSIONS
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.ownership import require_own
from memefuse.pipeline.paths import expand, require_folder


def check_target(
    given: str | Path | None, flag: str, kept: Sequence[Path], kind: str
) -> Path | None:
    """Check the output path that `flag` gave, and return it as an absolute path.

    It must not be one of the `kept` files. An existing file is replaced only if it starts with the
    pattern `kind`, which marks it as an earlier output.
    """
    if given is None:
        return None
    path = expand(given).absolute()
    if given == "-" or path.suffix[1:].lower() in EXTENSIONS:
        raise InputError(f"{flag} {given}: give the name of the table or the page to write.")
    if path.is_dir():
        raise InputError(f"{path} is a folder, and {flag} needs a file.")
    if not is_stream(path):
        require_folder(path.parent, flag, writable=True)
    real = path.resolve()
    if any(other.name in (path.name, real.name) and other.resolve() == real for other in kept):
        raise InputError(f"{path} is in use, and would be lost. Choose another {flag}.")
    if not is_stream(path):
        require_own(path, kind, flag)
    return path


def wants_jsonl(target: Path | None, jsonl: bool) -> bool:
    """Whether to write JSON lines rather than CSV. The file's suffix overrides the flag."""
    suffix = target.suffix.lower() if target else ""
    if suffix in (".xlsx", ".tsv", ".html"):
        raise InputError(f"cannot write scores as {suffix}. Give --out a .csv or a .jsonl file.")
    return (jsonl and suffix != ".csv") or suffix in (".jsonl", ".ndjson", ".json")


def is_stream(path: Path) -> bool:
    """Whether the path is a pipe or a device, and not a regular file."""
    return path.exists() and (not path.is_file() or str(path).startswith(("/dev/std", "/dev/fd/")))


@contextmanager
def open_target(path: Path) -> Iterator[TextIO]:
    """Open an output. A file is written atomically, so a partial one never passes for a result."""
    with (
        nullcontext(path) if is_stream(path) else write_atomically(path.resolve()) as draft,
        draft.open("a", encoding="utf-8", errors="replace", newline="") as file,
    ):
        yield file
