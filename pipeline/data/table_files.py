"""`TableFiles`: caches the tables opened while reading a dataset, and records their digests."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from memefuse.cache import digest_bytes
from memefuse.pipeline.data.columns import columns_for
from memefuse.pipeline.data.formats.limits import read_manifest
from memefuse.pipeline.data.pictures import bare_name, has_picture_suffix
from memefuse.pipeline.data.roles import find_roles, picture_columns
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.tables import decode_text, parse_json, read_tables
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError


class TableFiles:
    def __init__(
        self,
        tree: Tree,
        chosen: Mapping[str, str],
        has_classes: bool = True,
        images: Path | None = None,
    ) -> None:
        self.tree = tree
        self.chosen = chosen  # The columns that the user named, by role.
        self.has_classes = has_classes  # Whether its labels are read as classes.
        self.images = images  # The pictures' folder, if the user named it.
        self.digests: dict[str, str] = {}  # By each used file's path within the dataset.
        self.joined: set[Path] = set()  # Files that were joined, or that a warning says were not.
        self._tables: dict[Path, list[Table]] = {}
        self.stems = cache(partial(_list_stems, tree, images))

    def tables(self, path: Path) -> list[Table]:
        """A file's tables. The file is parsed only once."""
        if path not in self._tables:
            tables = read_tables(path, self.tree.source(path), self.chosen)
            self._tables[path] = [find_roles(table, self.chosen, self.stems) for table in tables]
        return self._tables[path]

    def columns(self, table: Table, role: str) -> list[str]:
        """A table's columns that may have a role, the likeliest first."""
        if role in table.roles and role not in self.chosen:
            return [table.roles[role]]
        return columns_for(table.header, role, self.chosen)

    def table_with(self, path: Path, role: str) -> Table | None:
        """A file's first table that has a column for the role. None also if it cannot be read."""
        with suppress(InputError):
            return next((table for table in self.tables(path) if self.columns(table, role)), None)
        return None

    def read(self, path: Path, is_recorded: bool = True) -> bytes:
        """Read a file's bytes, and by default record its digest as part of the dataset."""
        data = read_manifest(path, self.tree.source(path))
        if is_recorded:
            self.digests[self.name(path)] = digest_bytes(data)
        return data

    def read_json(self, path: Path, is_recorded: bool = True) -> dict[str, Any]:
        data = self.read(path, is_recorded)
        if not isinstance(document := parse_json(decode_text(path, data), path), dict):
            raise InputError(f"{path} holds no JSON object. Fetch it, or save it, again.")
        return document

    def record(self, path: Path, table: Table) -> None:
        """Record a file's digest. A table of pictures may be gigabytes, so its rows are hashed."""
        if table.unit == "row" and picture_columns(table):
            self.digests[self.name(path)] = digest_rows(table)
        else:
            self.read(path)

    def name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.tree.root)).as_posix()


def _list_stems(tree: Tree, images: Path | None) -> set[str]:
    folders = (tree.opened() if images and images.is_file() else tree).walk(images)
    return {bare_name(name) for _, names in folders for name in names if has_picture_suffix(name)}


def digest_rows(table: Table) -> str:
    return digest_bytes(ascii(table.rows).encode())
