"""Importing a user's Python file, and detecting changes to its code.

The module's name holds the file's path and digest, as a child of this module. So its classes and
functions unpickle in any process that sees the file, such as a decode worker or a Ray worker, and
never with code other than the sender's.
"""

import ast
import os
import sys
import traceback
from collections.abc import Iterator
from importlib import import_module, invalidate_caches
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from memefuse.cache import digest_bytes, digest_json
from memefuse.pipeline.errors import InputError

__path__: list[str] = []  # Python looks for children only in a package.

_seen: set[Path] = set()  # The user's files.
_imported: dict[Path, str] = {}  # Digests of the files that Python imports only once.


def import_file(path: Path) -> tuple[ModuleType, str]:
    """Import the current version of a file. Returns its module and the digest of its code."""
    digest = digest_code(path, path.parent)
    return import_module(f"{__name__}.{digest}_{os.fsencode(path).hex()}"), digest


def digest_code(path: Path, root: Path, package: str | None = None) -> str:
    """The digest of a file and all that it imports from the folder `root`, or a package there."""
    return digest_json([*_digest_files(path, root, package).values()])[:16]


def _digest_files(path: Path, root: Path, package: str | None = None) -> dict[Path, str]:
    files, digests = [path], {}
    for file in files:  # The list grows as imports are found.
        source = file.read_bytes().replace(b"\r\n", b"\n")
        digests[file] = digest = digest_bytes(source)
        if (package or file != path) and _imported.setdefault(file, digest) != digest:
            raise InputError(f"{file} has changed since it was imported. Start Python again.")
        for parts in _imports(source, file.relative_to(root).parts):
            if package in (None, parts[0]):
                place = root.joinpath(*parts)
                found = (place / "__init__.py", place.with_suffix(".py"))
                files += [each for each in found if each.is_file() and each not in files]
    _seen.update(files)
    return digests


def place_of(error: BaseException | None) -> str | None:
    """The innermost line of user code in the traceback of an error, or of its cause."""
    if error is None:
        return None
    if isinstance(error, SyntaxError) and Path(error.filename or "") in _seen:
        return f"{error.filename}, line {error.lineno}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename) in _seen:
            return f"{frame.filename}, line {frame.lineno}"
    return place_of(error.__cause__)


def describe(error: BaseException) -> str:
    """An unexpected error in one line, prefixed with its place if that is in user code."""
    cause = error.msg if isinstance(error, SyntaxError) else error
    return ": ".join(filter(None, [place_of(error), type(error).__name__, str(cause)]))


def _imports(source: bytes, own: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield each imported name that may be a module, and its parent packages, as path parts."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # Importing will report it. Or it is a compiled module.
        return
    names = [own[:-1]]
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = own[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            names += [(*above, *module, alias.name) for alias in node.names]
    yield from (name[:end] for name in names for end in range(1, len(name) + 1))


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parent, _, child = name.rpartition(".")
        if parent != __name__:
            return None
        digest, _, encoded = child.partition("_")
        file = Path(os.fsdecode(bytes.fromhex(encoded)))
        if not file.is_file():
            raise InputError(f"a worker does not see {file}. Every node needs it under that path.")
        if digest_code(file, file.parent) != digest:
            raise InputError(f"{file} has changed since the command began. Run it again.")
        return spec_from_file_location(name, file, loader=self)

    def exec_module(self, module: ModuleType) -> None:
        file = Path(str(module.__file__))
        if str(file.parent) not in sys.path:  # Last, so that its sibling files shadow no library.
            sys.path.append(str(file.parent))
        invalidate_caches()
        for other in [*_digest_files(file, file.parent)][1:]:
            # Two folders may each have a `utils.py`, and Python would give both the first.
            name = other.relative_to(file.parent).parts[0].removesuffix(".py")
            origin = (spec := find_spec(name)) and spec.origin
            own = (file.parent / f"{name}.py", file.parent / name / "__init__.py")
            if origin and Path(origin).resolve() not in [each.resolve() for each in own]:
                raise InputError(f"{other} is hidden by {origin}, of the same name. Rename it.")
        # From the source, since a .pyc file can miss an edit within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))


sys.meta_path.append(_Importer())
