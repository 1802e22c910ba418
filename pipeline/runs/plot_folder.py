"""Writing an ablation's `plots/` folder without replacing a user's files.

A file there counts as memefuse's only if the ablation's record has its digest.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from memefuse.cache import digest_bytes, write_atomically
from memefuse.cache.keys import digest_file

log = logging.getLogger(__name__)

PLOTS = "plots"


def own_plots(folder: Path, record: Mapping[str, Any]) -> dict[str, str]:
    """The digests, by file name, of the record's plots that are still as they were written."""
    paths = {folder / PLOTS / Path(n).name: d for n, d in record.get("plots", {}).items()}
    return {path.name: digest for path, digest in paths.items() if _has_digest(path, digest)}


def writable_plots(
    folder: Path, record: Mapping[str, Any], plots: Mapping[str, bytes]
) -> dict[str, bytes]:
    """The `plots` that would replace no file of the user's. It warns of the others."""
    place, own = folder / PLOTS, own_plots(folder, record)
    if (place.exists() or place.is_symlink()) and not place.is_dir():
        log.warning("%s is not a folder, so no plots are saved. Move it, and run again.", place)
        return {}
    writable = {}
    for name, data in plots.items():
        path = place / name
        is_free = not (path.exists() or path.is_symlink())
        if is_free or name in own or _has_digest(path, digest_bytes(data), digest_bytes(b"")):
            writable[name] = data
        else:
            log.warning(
                "%s is your own or was edited, so it stays, and may not show these results. "
                "For the new plot, move it and run again.",
                path,
            )
    return writable


def remove_plots(folder: Path, record: Mapping[str, Any]) -> None:
    for name in own_plots(folder, record):
        (folder / PLOTS / name).unlink()


def write_plots(folder: Path, plots: Mapping[str, bytes]) -> None:
    for name, data in plots.items():
        with write_atomically(folder / PLOTS / name) as temporary:
            temporary.write_bytes(data)


def _has_digest(path: Path, *digests: str) -> bool:
    return path.is_file() and not path.is_symlink() and digest_file(path) in digests
