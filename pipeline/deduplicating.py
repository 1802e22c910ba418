"""`copies`: searches memes for near-duplicates, and writes the table of matches."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import commonpath
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.columns import columns_for
from memefuse.pipeline.data.media.source import file_of
from memefuse.pipeline.data.sources import Input, InputMemes, find_memes
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.matching import KnownMemes, Matcher, SketchedMemes
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.paths import expand
from memefuse.pipeline.runs.output_files import check_target, is_stream, open_target, wants_jsonl
from memefuse.pipeline.runs.predictions import as_cell, csv_text
from memefuse.pipeline.stages.fill import FAILURES_SHOWN
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.posts import Posts

log = logging.getLogger(__name__)

# How the file of matches starts.
MATCHES = r'\ufeff?id,copy_of,similarity\r?\n|\{"id": "([^"\\]|\\.)*", "copy_of": '


class Copy(NamedTuple):
    """One match: a meme, and the first of the memes that it is a near-duplicate of.

    Attributes:
        id: The id of the input meme.
        copy_of: The id of the known meme, or of the other input, that it matches.
        similarity: The correlation of the two pictures once aligned. Identical files have 1.
    """

    id: str
    copy_of: str
    similarity: float


@dataclass(frozen=True)
class Copies:
    """The result of `copies`.

    Attributes:
        matches: One match for each copy, in input order. A screenshot or an animation that holds
            known memes with different labels has one for each label, as has a copy of a picture
            that is known with several.
        searched: The number of input memes, not counting those that failed.
        copies: The number of those that have a match.
        failed: The id of each unreadable meme, input or known, with the reason.
    """

    matches: list[Copy]
    searched: int
    copies: int
    failed: list[tuple[str, str]]


@as_input_errors()
def copies(
    inputs: Input | Sequence[Input],
    of: Input | Sequence[Input] | None = None,
    *,
    out: str | Path | None = None,
    jsonl: bool = False,
    split: Sequence[str] | None = None,
    pictures: bool = False,
    options: Options | None = None,
    **reading: Any,
) -> Copies:
    """Find which memes are near-duplicates, such as resized or watermarked copies, of others.

    Args:
        inputs: One or more datasets, manifests, folders of pictures or image files.
        of: The known memes to search among, in the same forms as `inputs`. Of several reposts, the
            first that has the closest one's label is named. Neither `images` nor any column name
            applies to them. By default, the memes of `inputs` are compared with each other.
        out: A file to write the matches to, as CSV with the columns `id`, `copy_of` and
            `similarity`. By default nothing is written.
        jsonl: Write JSON lines. A `.csv`, `.json` or `.jsonl` suffix on `out` overrides this.
        split: The splits of `inputs` to check for copies. By default, all.
        pictures: Use every picture in a folder, and ignore its manifests and text files.
        options: Its `cache` stores each picture's keypoints, which are computed on the CPU.
        **reading: `images`, `text_is` and the columns' names, as for `read_dataset`.

    Returns:
        The matches, with counts and the memes that could not be read.

    Raises:
        InputError: If no input meme or no known meme can be read, or only one side has pictures.
    """
    sources, known_sources = _as_list(inputs), _as_list(() if of is None else of)
    if not sources or (of is not None and not known_sources):
        raise InputError("nothing to search. Give a dataset, a manifest, a folder or image files.")
    new, manifests = find_memes(sources, None, split, pictures, **reading)
    known, theirs = find_memes(known_sources, pictures=pictures) if of else (InputMemes([]), [])
    files = (file_of(meme.image) for meme in (*known, *new) if meme.image)
    target = check_target(out, "--out", [*manifests, *theirs, *filter(None, files)], MATCHES)
    jsonl = wants_jsonl(target, jsonl)
    if known and any(m.image for m in known) != any(m.image for m in new):
        raise InputError(
            "only one of INPUT and --of has pictures, so nothing could match. "
            "Point to them with --images or --image-column, or with a dataset's .toml file."
        )

    options, failed = options or Options(), list[tuple[str, str]]()
    # Transcripts must agree, but a repost may well have another caption.
    posts = Posts(recipe_for(options).ocr, cache_root(options.cache), options)

    def sketch(memes: InputMemes, given: Sequence[Input], name: str) -> SketchedMemes:
        own = SketchedMemes([*map(posts.separate, memes)], options, _common_folder(given))
        failures = [(own.memes[row].id, why) for row, why in own.sketches.failures.items()]
        if len(failures) == len(memes):
            raise InputError(f"no {name} could be read. The first, {': '.join(failures[0])}.")
        failed.extend(failures)
        return own

    judged = sketch(known, known_sources, "known meme") if known else None
    sought = sketch(new, sources, "meme")
    for name, reason in failed[:FAILURES_SHOWN]:
        log.warning("meme %s failed: %s", name, reason)

    if judged:
        found = KnownMemes(judged, [*map(_label, known)]).match(sought)
    else:
        found = {row: [match] for row, match in Matcher(sought).group().items()}
    matches = [
        Copy(sought.memes[row].id, (judged or sought).memes[other].id, round(similarity, 4))
        for row, own in found.items()
        for other, similarity in own
    ]
    if target:
        with open_target(target) as file:
            write_matches(file, matches, jsonl, is_stream(target))
    return Copies(matches, len(new) - len(sought.sketches.failures), len(found), failed)


def write_matches(file: TextIO, matches: Iterable[Copy], as_json: bool, is_shown: bool) -> None:
    """Write JSON lines or CSV. With `is_shown`, ids are made safe for a terminal."""
    if as_json:
        file.writelines(json.dumps(match._asdict()) + "\n" for match in matches)
        return
    as_shown = printable if is_shown else str
    rows = ([*(as_cell(as_shown(n)) for n in ids), f"{alike:.4f}"] for *ids, alike in matches)
    file.write(csv_text([Copy._fields, *rows]))


def _label(meme: Meme) -> object:
    """A meme's class, or else its label cells, since `find_memes` assigns no classes."""
    if meme.label is not None or not meme.origin:
        return meme.label
    return [*map(meme.origin.label, columns_for(meme.origin.table.header, "label", {}))]


def _as_list(sources: Input | Sequence[Input]) -> list[Input]:
    return [sources] if isinstance(sources, Input) else list(sources)


def _common_folder(sources: Sequence[Input]) -> Path:
    paths = (each.path if isinstance(each, Dataset) else expand(each) for each in sources)
    return Path(commonpath([path.absolute() for path in paths]))
