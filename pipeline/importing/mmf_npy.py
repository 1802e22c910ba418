"""Reading mmf's pairs of files: `STEM.npy` with the features, and `STEM_info.npy` with the rest."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from memefuse.features.regions import Regions
from memefuse.features.unpickle import read_npy
from memefuse.pipeline.importing.entry import MAX_BYTES, TOO_LARGE, Entry
from memefuse.pipeline.importing.mmf import read_record

INFO = "_info"


def features_file(path: Path) -> Path:
    """`STEM.npy`, given either file of a pair."""
    return path.with_stem(path.stem.removesuffix(INFO) or INFO)


def read_entries(path: Path) -> Iterator[Entry]:
    yield Entry(path.stem, str(path), partial(_read_pair, path))


def _read_pair(path: Path) -> Regions:
    features, boxed = _read_array(path), _read_array(path.with_stem(path.stem + INFO))
    if boxed.size != 1 or not isinstance(info := boxed.item(), dict):
        raise ValueError(f"its {INFO}.npy holds no dictionary")
    return read_record({**info, "features": features}, f"its {INFO}.npy")


def _read_array(path: Path) -> NDArray[Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(TOO_LARGE)
        return read_npy(path)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (TypeError, OverflowError) as error:
        raise ValueError(f"it is not in mmf's layout: {error}") from None
