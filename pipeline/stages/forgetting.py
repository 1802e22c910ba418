"""`forget`: removing memes from every stage of a cache, whichever recipe or release wrote it.

A row's key follows from a meme's picture and texts, and from the stage's `spec.json`. So the rows
are found with no recipe and no weights, even where a row that they were derived from is gone.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import product, starmap
from pathlib import Path
from typing import Any

from memefuse.cache import digest_bytes, find_damage, remove_files, row_keys
from memefuse.cache.files import UPKEEP, lock, temporary_files
from memefuse.cache.memo import forget_digests, recall_all
from memefuse.cache.rewriting import remove_rows
from memefuse.cache.shard import find_shards, read_contents, read_texts
from memefuse.cache.store import read_spec
from memefuse.cache.upkeep import stage_folders
from memefuse.features import EXTRACTORS
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.dataset import as_post, with_post, written_text
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.stages.keys import (
    MARKS,
    HashedMemes,
    Parts,
    import_key,
    memo_key,
    remembered_parts,
)
from memefuse.pipeline.stages.views import WIDTHS, all_words, find_windows, is_long

Step = tuple[Path, set[str]]  # A stage's folder, and some of its keys.

ANY_READS = [(), ("image",), ("text",), ("image", "text")]


@dataclass
class Forgotten:
    rows: dict[str, int]  # By stage folder. A recorded failure counts as a row.
    files: list[str]  # Damaged shards and temporary files, which may hold anything.
    unreadable: list[str]  # The ids of memes whose picture is gone, so that its rows may stay.


@dataclass
class _Inputs:
    """All that one meme's row keys can be made from."""

    images: set[str]  # Fingerprints.
    texts: set[str]
    imports: set[str]  # The keys of imported vectors.
    posts: set[str] = field(default_factory=set)
    parts: list[Parts] = field(default_factory=list)  # Of each picture that it has had.

    def add_texts(self, texts: Iterable[str]) -> None:
        """Add these words of its picture, and the texts of all the views that they lead to."""
        given = {*texts}
        given |= {str(with_post(text, post)) for text in given for post in self.posts} | self.posts
        windows = (find_windows(text, width) for text in filter(is_long, given) for width in WIDTHS)
        self.texts.update(given, *(own.values() for own in windows))

    def add_frames(self, read: Mapping[str, str]) -> None:
        """Add the words of all its frames together, from what OCR has `read` by key."""
        for parts in self.parts:
            keys = row_keys({"image": [*parts.fingerprints.values()]})
            printed = {
                p: read.get(key, "") for p, key in zip(parts.fingerprints, keys, strict=True)
            }
            self.add_texts([str(all_words(printed))])

    def keys(self, stage: str, identities: Mapping[str, Any]) -> set[str]:
        """Every key that the meme may have in the stage with this key."""
        identity = identities.get(stage, {})
        sources = {p: self.keys(key, identities) for p, key in identity.get("upstream", {}).items()}
        own = {"image": self.images, "text": {digest_bytes(text.encode()) for text in self.texts}}
        keys = set() if "extractor" in identity else set(self.imports)
        # Nothing records what a plugin reads, or a stage that has been pruned.
        kind = EXTRACTORS.get(identity.get("extractor"))
        for reads in [kind.reads] if kind else ANY_READS:
            parts = {part: own[part] for part in reads} | sources
            columns = zip(*product(*parts.values()), strict=True)
            keys.update(row_keys(dict(zip(parts, columns, strict=False))))
        return keys


def seen_at(paths: Sequence[str], root: Path) -> dict[str, set[str]]:
    """By path, the digests of the pictures that lay at or under it, even if they are gone now."""
    forms = (os.path.abspath, os.path.realpath)
    places, seen = {Path(form(expand(p))): p for p in paths for form in forms}, defaultdict(set)
    for key, digests in recall_all(root).items():
        file = Path(os.path.normpath(key.partition("\0")[0]))  # Or the archive that it lay in.
        for place in places.keys() & {file, *file.parents}:
            seen[places[place]].update(digests)
    return seen


def forget(memes: Sequence[Meme], earlier: Set[str], root: Path, dry_run: bool) -> Forgotten:
    """Remove the rows of these memes and `earlier` pictures. If interrupted, call it again."""
    folders = [*stage_folders(root), root / "memo"]
    for folder in () if dry_run else folders:
        require_folder(folder, "--cache", writable=True)
    inputs = list(_read_inputs(memes, root))
    lost = [m.id for m, each in zip(memes, inputs, strict=True) if m.image and not each.images]
    others = earlier - {image for each in inputs for image in each.images}
    inputs += [_Inputs({digest + mark for mark in MARKS}, {""}, set()) for digest in others]
    remembered = remembered_parts(root)
    for each in inputs:
        each.parts += [remembered[digest] for digest in each.images & remembered.keys()]
        each.images.update(*(parts.fingerprints.values() for parts in each.parts))
    with nullcontext() if dry_run else lock(root, UPKEEP):
        waste = [*find_damage(root)[1], *(p for f in folders for p in temporary_files(f))]
        shards = {f: [p for p in find_shards(f) if p not in waste] for f in stage_folders(root)}
        steps = _find_rows(inputs, shards)
        if not dry_run:
            remove_files(waste)
            for folder, keys in reversed(steps):  # A text goes after all that it leads to.
                remove_rows(folder, keys)
            forget_digests(root, {image for each in inputs for image in each.images})
    rows = Counter(folder.name for folder, keys in steps for _ in keys)
    return Forgotten(dict(sorted(rows.items())), [*map(str, waste)], lost)


def _read_inputs(memes: Sequence[Meme], root: Path) -> Iterator[_Inputs]:
    hashed, remembered = HashedMemes(memes), recall_all(root)
    for row, meme in enumerate(memes):
        fingerprint, plain, parts = (
            hashed.fingerprints[row],
            hashed.image[row],
            hashed.parts.get(row),
        )
        # The picture may have been deleted or blacked out first.
        digests = {plain, *remembered.get(memo_key(meme.image), ())}
        marks = [""] if digests == {fingerprint} else MARKS
        text = meme.text and normalise_text(meme.text)
        # `find_memes` may have put an input's or a split's name before the id.
        ids = {meme.id.split("/", n)[-1] for n in range(meme.id.count("/") + 1)}
        forms = product(
            [replace(meme, id=i) for i in ids], digests, {text, written_text(meme), None}
        )
        own = _Inputs(
            {digest + mark for digest in digests if isinstance(digest, str) for mark in marks},
            set(),
            {*starmap(import_key, forms)},
            {*filter(None, [meme.post, as_post(meme).post])},  # Its column may hold posts.
            [parts] if parts else [],
        )
        own.add_texts([text or "", ""])  # `rank` takes no text for an empty one.
        yield own


def _find_rows(inputs: list[_Inputs], shards: Mapping[Path, list[Path]]) -> list[Step]:
    """The memes' keys in each stage. A row of text comes before the rows that it leads to."""
    stages = {folder: folder.name.rpartition("-")[2] for folder in shards}
    identities = {stages[f]: spec["identity"] for f in shards if (spec := read_spec(f))}
    # By stage and key, the texts that OCR read or a captioner wrote. Each may key further rows.
    texts: dict[Path, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for folder, paths in shards.items():
        for key, text in (pair for path in paths for pair in read_texts(path)):
            texts[folder][key] |= {text, normalise_text(text)}
    leads: list[Step] = []
    waiting = [*texts]
    while waiting:
        rows, keys = texts[folder := waiting.pop()], set[str]()
        for each in inputs:
            keys |= (own := rows.keys() & each.keys(stages[folder], identities))
            each.add_texts(text for key in own for text in rows[key])
            # The shorter of OCR's two texts is the one without noise.
            each.add_frames({key: normalise_text(min(rows[key], key=len)) for key in own})
        if keys:
            leads.append((folder, keys))
            texts[folder], waiting = {key: rows[key] for key in rows.keys() - keys}, [*texts]
    # What follows from a text alone stays, if that text is empty or another picture has it too.
    shared = {""}.union(*(own for rows in texts.values() for own in rows.values()))
    found: dict[Path, set[str]] = defaultdict(set)
    for folder, paths in shards.items():
        stored = {key for path in paths for key in read_contents(path).all_keys}
        for each in inputs:
            if keys := each.keys(stages[folder], identities) & stored:
                blank = _Inputs(set(), each.texts & shared, set())
                found[folder] |= keys - blank.keys(stages[folder], identities)
    leads = [(folder, keys & found[folder]) for folder, keys in leads]
    for folder, keys in leads:
        found[folder] -= keys
    return [*leads, *found.items()]
