"""Writing the second demo to a folder, as sample data to try every command on."""

import csv
import io
import logging
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from memefuse.cache import write_atomically
from memefuse.pipeline.data.demo_complaints import FLIP_EVERY, make_memes
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand, require_folder

log = logging.getLogger(__name__)

MEMES, INBOX = "memes", "inbox"
README = f"""\
Synthetic sample data, written by `memefuse demo`. Nothing here is hateful.

memes/  Pictures, with their texts and labels in labels.csv. Label 1 means "complaint", and stands
        in for hateful: the words grumble, or they are cheerful while it rains in the picture.
        About one label in {FLIP_EVERY} is wrong on purpose.
inbox/  More pictures, with no texts or labels. The reposts are edited copies of labelled memes.
"""


@dataclass(frozen=True)
class DemoFolder:
    """What `write_demo` wrote.

    Attributes:
        memes: The folder of labelled memes, for `read_dataset`.
        inbox: The folder of unlabelled pictures, for `predict`, `rank` and `copies`.
        labelled: The number of the demo's memes in `memes`.
        unlabelled: The number of the demo's pictures in `inbox`.
        written: The number of files that were missing, and were written.
        kept: The files that differ from the demo's, and were left as they are.
    """

    memes: Path
    inbox: Path
    labelled: int
    unlabelled: int
    written: int
    kept: list[Path]


def write_demo(folder: str | Path = "demo") -> DemoFolder:
    """Write harmless sample memes: a labelled dataset, and an inbox of new pictures.

    Label 1 means "complaint", and stands in for hateful. Unlike `demo_dataset`, these memes are
    hard enough for variants to differ. They are the same on every call, and need no download.

    Args:
        folder: Where `memes/`, `inbox/` and `README.txt` go. Only missing files are written, so
            any that you changed or added stay.

    Returns:
        The two folders, and what was written.

    Raises:
        InputError: If the folder cannot be written to, or has a `memes/` or an `inbox/` of yours.
    """
    root = expand(folder)
    for place in (root, root / MEMES, root / INBOX):
        require_folder(place, "FOLDER", writable=True)
    files = _complaint_files()
    present = [name for name in files if os.path.lexists(root / name)]
    kept = [n for n in present if not (root / n).is_file() or (root / n).read_bytes() != files[n]]
    for place in (root / MEMES, root / INBOX):
        if kept == present and any(place.glob("[!.]*")):  # Nothing here is the demo's.
            raise InputError(
                f"{place} holds files of your own, and the demo's would be mixed with them. "
                "Choose another FOLDER."
            )
    written = write_missing(root, files)
    if kept:
        log.warning("these differ from the demo's files, and were kept: %s", listing(kept))
    count = Counter(name.partition("/")[0] for name in files if name.endswith(".jpg"))
    changed = [root / name for name in kept]
    return DemoFolder(root / MEMES, root / INBOX, count[MEMES], count[INBOX], written, changed)


def write_missing(folder: Path, files: Mapping[str, bytes]) -> int:
    """Write the files that a folder lacks, in order. Returns their number."""
    missing = [name for name in files if not os.path.lexists(folder / name)]
    for name in missing:
        with write_atomically(folder / name) as temporary:
            temporary.write_bytes(files[name])
    return len(missing)


def _complaint_files() -> dict[str, bytes]:
    """The files of `write_demo`, by their paths within its folder."""
    labelled, inbox = make_memes()
    files, table = {"README.txt": README.encode()}, io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["image", "text", "label"])
    for number, meme in enumerate(labelled, 1):
        name = f"{number:03}.jpg"
        files[f"{MEMES}/{name}"] = encode(meme.draw())
        writer.writerow([name, meme.text, meme.label])
    files[f"{MEMES}/labels.csv"] = table.getvalue().encode()
    for number, meme in enumerate(inbox, 1):
        files[f"{INBOX}/{number:02}.jpg"] = encode(meme.draw())
    framed, shrunk = (next(m for m in labelled if m.label == label).draw() for label in (1, 0))
    files[f"{INBOX}/repost-1.jpg"] = encode(ImageOps.expand(framed, 24, "white"))
    files[f"{INBOX}/repost-2.jpg"] = encode(
        ImageOps.scale(ImageOps.crop(shrunk, 5), 0.8), "JPEG", 50
    )
    return files


def encode(picture: Image.Image, kind: str = "JPEG", quality: int = 88) -> bytes:
    picture.save(data := io.BytesIO(), kind, quality=quality)
    return data.getvalue()
