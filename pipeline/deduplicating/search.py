"""`copies`: from some inputs, and perhaps some known memes, to a table of matches."""

import csv
import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple, TextIO

from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.media.source import file_of
from memefuse.pipeline.data.sources import Source, gather
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.matching import Matcher
from memefuse.pipeline.options import Options, split_names
from memefuse.pipeline.paths import expand
from memefuse.pipeline.runs.output_files import check_target, is_stream, open_target, wants_jsonl
from memefuse.pipeline.runs.predictions import as_cell
from memefuse.pipeline.stages.scheduler import FAILURES_SHOWN
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

# How the file of matches starts.
MATCHES = r'\ufeff?id,copy_of,similarity\r?\n|\{"id": "([^"\\]|\\.)*", "copy_of": '


class Copy(NamedTuple):
    id: str
    copy_of: str
    similarity: float  # The correlation of the aligned pictures. The same file has 1.


@dataclass(frozen=True)
class Copies:
    matches: list[Copy]  # In the inputs' order, and for each meme the likest first.
    searched: int  # The inputs' memes, less those that failed.
    copies: int  # Those of them that have a match.
    failed: list[tuple[str, str]]  # Each unreadable meme's id and the reason, known ones too.


@as_input_errors()
def copies(
    inputs: Source | Sequence[Source],
    of: Source | Sequence[Source] | None = None,
    *,
    out: str | Path | None = None,
    jsonl: bool = False,
    split: Sequence[str] | None = None,
    pictures: bool = False,
    images: str | Path | None = None,
    id_column: str | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    split_column: str | None = None,
    options: Options | None = None,
) -> Copies:
    """Find which memes are edited copies of known ones.

    Args:
        inputs: Datasets, manifests, folders of pictures or image files.
        of: The known memes, in the same forms. Without them, each meme of `inputs` is compared
            with those before it.
        out: A CSV file to write the matches to. With `jsonl` or such a suffix, JSON lines.
        split: The splits of `inputs` to search for. By default all.
        pictures: Take a folder's pictures and ignore its tables, and so their texts.
        images: Where the pictures of `inputs` lie. It and the columns' names are as for
            `read_dataset`, and do not apply to `of`.
        options: Their `cache` keeps each picture's features.

    Returns:
        The matches, with counts and the memes that could not be read.
    """
    sources, known_sources = _as_list(inputs), _as_list(() if of is None else of)
    if not sources or (of is not None and not known_sources):
        raise InputError("nothing to search. Give a dataset, a manifest, a folder or image files.")
    roles = {"id": id_column, "image": image_column, "text": text_column, "split": split_column}
    new, manifests = gather(sources, None, split_names(split), images, roles, pictures)
    known, theirs = gather(known_sources, None, None, None, {}, pictures) if of else ([], [])
    memes = [*known, *new]
    files = (file_of(meme.image) for meme in memes if meme.image)
    target = check_target(out, "--out", [*manifests, *theirs, *filter(None, files)], MATCHES)
    jsonl = wants_jsonl(target, jsonl)
    if known and any(m.image for m in known) != any(m.image for m in new):
        raise InputError(
            "only one of INPUT and --of has pictures, so nothing could match. "
            "Point to them with --images or --image-column, or with a dataset's .toml file."
        )

    folder = _common_folder(known_sources or sources)
    matcher = Matcher(memes, options or Options(), range(len(known or new)), folder)
    failures, rows = matcher.sketches.failures, range(len(known), len(memes))
    for side, name in ((range(len(known)), "known meme"), (rows, "meme")):
        if side and all(row in failures for row in side):
            first = side[0]
            raise InputError(
                f"no {name} could be read. The first, {memes[first].id}: {failures[first]}."
            )
    failed = [(memes[row].id, reason) for row, reason in failures.items()]
    for name, reason in failed[:FAILURES_SHOWN]:
        log.warning("meme %s failed: %s", name, reason)

    matches, found = list[Copy](), 0
    for row in progress_bar("searching", len(rows), "meme", iterable=rows, delay=1):
        own = sorted(matcher.find(row, row.__gt__), key=lambda match: (-match[1], match[0]))
        matches += [Copy(memes[row].id, memes[other].id, round(s, 4)) for other, s in own]
        found += bool(own)
    if target:
        with open_target(target) as file:
            write_matches(file, matches, jsonl, is_stream(target))
    return Copies(matches, sum(row not in failures for row in rows), found, failed)


def write_matches(file: TextIO, matches: Iterable[Copy], as_json: bool, is_shown: bool) -> None:
    """As JSON lines or as CSV. Where it `is_shown`, no id can steer the terminal."""
    if as_json:
        file.writelines(json.dumps(match._asdict()) + "\n" for match in matches)
        return
    writer, as_shown = csv.writer(file, lineterminator="\n"), printable if is_shown else str
    writer.writerow(Copy._fields)
    for *ids, similarity in matches:
        writer.writerow([*(as_cell(as_shown(name)) for name in ids), f"{similarity:.4f}"])


def _as_list(sources: Source | Sequence[Source]) -> list[Source]:
    return [sources] if isinstance(sources, Source) else list(sources)


def _common_folder(sources: Sequence[Source]) -> Path:
    paths = (each.path if isinstance(each, Dataset) else expand(each) for each in sources)
    return Path(commonpath([path.absolute() for path in paths]))
