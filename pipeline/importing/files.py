"""Finding region feature files among the given paths, and choosing the reader for each."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from memefuse.pipeline.errors import InputError
from memefuse.pipeline.importing import bottom_up, lxmert, mmf_lmdb, mmf_npy, tsv
from memefuse.pipeline.importing.entry import Entry


def read_entries(paths: Sequence[Path]) -> Iterator[Entry]:
    """The entries of files, and of the `.npy`, `.tsv` and LMDB files in folders."""
    files = dict.fromkeys(file for path in paths for file in _find_files(path))
    return (entry for file in files for entry in _read_file(file))


def _read_file(file: Path) -> Iterator[Entry]:
    if file.suffix == ".npy":
        return mmf_npy.read_entries(file)
    if mmf_lmdb.is_named_lmdb(file) or mmf_lmdb.starts_as_lmdb(file):
        return mmf_lmdb.read_entries(file)
    return tsv.read_entries(file, [bottom_up.LAYOUT, lxmert.LAYOUT])


def _find_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"no file or folder {path}.")
    files = [path]
    if path.is_dir():
        # An LMDB is large, so its folder is often a link, which rglob does not enter.
        found = (
            each / mmf_lmdb.DATA if each.is_dir() else each for each in sorted(path.rglob("*"))
        )
        files = [file for file in found if _holds_regions(file)]
        if not files:
            raise InputError(f"{path} holds no .npy or .tsv file, and no LMDB.")
    return [mmf_npy.features_file(file) if file.suffix == ".npy" else file for file in files]


def _holds_regions(file: Path) -> bool:
    # bottom-up-attention names its parts `NAME.tsv.0` and so on.
    is_known = file.suffix == ".npy" or ".tsv" in file.suffixes or mmf_lmdb.is_named_lmdb(file)
    return is_known and not file.name.startswith(".") and file.is_file()
