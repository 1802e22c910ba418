"""The `cache` commands: `list`, `verify`, `prune`, `compact`, `forget`, `import` and `export`."""

import logging
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from memefuse import pipeline
from memefuse.cache import compact, find_damage, find_waste, list_stages, remove_files
from memefuse.pipeline import Dataset, InputError, VectorImport
from memefuse.pipeline.cli.datasets import takes_dataset
from memefuse.pipeline.cli.flags import NO_LABEL_FLAGS, command, names_flag
from memefuse.pipeline.cli.output import print_json, print_table, say
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.sources import find_memes
from memefuse.pipeline.errors import listing
from memefuse.pipeline.importing.vector_files import holds_vectors
from memefuse.pipeline.options import cache_root
from memefuse.pipeline.paths import expand
from memefuse.pipeline.stages.forgetting import forget, seen_at

log = logging.getLogger(__name__)


@command()
def list_command(cache: str | None, as_json: bool) -> None:
    """List the stages in the cache.

    It prints each stage's folder, columns, numbers of rows, failures and shards, size and weights.
    """
    root = cache_root(cache)
    stages = list_stages(root)
    if as_json:
        print_json({"cache": str(root), "stages": [asdict(stage) for stage in stages]})
        return
    say(f"{root}:" if stages else f"{root} holds no features.")
    if stages:
        rows = (
            [s.folder, ",".join(s.columns), s.rows, s.failed, s.shards, s.bytes / 1e6, s.weights]
            for s in stages
        )
        print_table(["folder", "columns", "rows", "failed", "shards", "MB", "weights"], rows)


@command()
def verify(cache: str | None, as_json: bool) -> None:
    """Check the cache for damaged files.

    Every shard is checked against its digest, and the damaged ones are listed. The exit status is 1
    if there are any. `memefuse cache prune` removes them.
    """
    shards, damaged = find_damage(_existing_root(cache))
    if as_json:
        print_json({"shards": shards, "damaged": [str(path) for path in damaged]})
    else:
        for path in damaged:
            say(f"damaged: {path}")
        advice = " `memefuse cache prune` removes the others." if damaged else ""
        say(f"{shards - len(damaged)} of {shards} shards are sound.{advice}")
    sys.exit(1 if damaged else 0)


@command()
@names_flag(
    "--stages",
    help="Also remove all features of these stages, each given by its name or by its folder "
    "in `memefuse cache list`.",
)
@click.option("--yes", is_flag=True, help="Remove the files without asking.")
def prune(cache: str | None, stages: list[str] | None, yes: bool, as_json: bool) -> None:
    """Remove damaged shards and the leftovers of interrupted runs.

    It lists the files first, and asks before removing them. With --json, or without a terminal, it
    removes nothing unless --yes is given.
    """
    waste = find_waste(_existing_root(cache), stages or ())
    if not as_json:
        for path, reason in waste.items():
            say(f"{reason}: {path}")
        if waste and not yes and sys.stdin.isatty():
            yes = click.confirm("Remove these files?", err=True)
    if yes:
        remove_files(waste)
    if as_json:
        print_json({"files": {str(path): why for path, why in waste.items()}, "removed": yes})
    elif waste:
        say(f"Files removed: {len(waste)}" if yes else "Nothing was removed. --yes removes these.")
    else:
        say("Nothing to remove.")


@command()
def compact_command(cache: str | None, as_json: bool) -> None:
    """Merge the cache's small shards into larger ones.

    It prints each stage's number of shards before and after. It is safe to interrupt, and to run
    while other commands use the cache.
    """
    done = compact(_existing_root(cache))
    if as_json:
        print_json({"stages": [asdict(stage) for stage in done]})
    else:
        header = ["folder", "shards before", "shards after"]
        print_table(header, ([stage.folder, stage.before, stage.after] for stage in done))


@command(pipeline.read_dataset, **NO_LABEL_FLAGS)
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Only print what would be removed.")
@click.option("--text", metavar="TEXT", help="The meme's text, when INPUT is one image.")
@click.option("--pictures", is_flag=True, help="Ignore a folder's manifests and text files.")
def forget_command(
    inputs: list[str], cache: str | None, as_json: bool, dry_run: bool, **given: Any
) -> None:
    """Remove some memes from every stage of the cache, with all that was derived from them.

    Each INPUT is a dataset, a manifest, a folder of pictures or an image file. If a meme was cached
    with a text or an id from a manifest, give it with those again.

    It needs no weights. If it is interrupted, the same command finishes the job.
    """
    if not inputs and given["text"] is None:
        raise InputError("nothing to forget. Give a dataset, a manifest, a folder or image files.")
    seen, memes = seen_at(inputs, root := _existing_root(cache)), list[Meme]()
    present = [each for each in inputs if each not in seen or not _is_gone(expand(each))]
    if present or given["text"] is not None:
        memes = [*find_memes(present, **given)[0]]
    done = forget(memes, set().union(*seen.values()), root, dry_run)
    if bare := sum(meme.text is None for meme in memes):
        log.info("memes given with no text, so that rows of a manifest's text would stay: %d", bare)
    if done.unreadable:
        log.warning("rows may stay, since a picture cannot be read: %s", listing(done.unreadable))
    if as_json:
        print_json({"memes": len(memes), **asdict(done), "removed": not dry_run})
        return
    print_table(["folder", "rows"], done.rows.items())
    for path in done.files:
        say(f"damaged or temporary: {path}")
    say(f"Rows {'to remove' if dry_run else 'removed'}: {sum(done.rows.values())}")


def _is_gone(path: Path) -> bool:
    return not (any(path.iterdir()) if path.is_dir() else path.exists())


@command(pipeline.import_features, pipeline.import_regions, reads=takes_dataset)
def import_command(
    dataset: Dataset,
    files: tuple[str, ...],
    name: str,
    match: str | None,
    columns: list[str] | None,
    cache: str | None,
    as_json: bool,
) -> None:
    """Store features that another program computed in the cache.

    DATA is the dataset that they belong to: a folder, a manifest, an archive or a .toml file. FILES
    hold either vectors or regions.

    Vectors, one per meme, come in a single file: an .npz with the arrays `id` and `embedding`, an
    .npy in manifest order, or Parquet with an id column. Use them with --features NAME.

    Regions come as mmf's .npy pairs or LMDB, or as bottom-up, LXMERT or Vilio TSV files. Use them
    with --detector imported:NAME.
    """
    if holds_vectors([expand(file) for file in files]):
        if len(files) > 1:
            raise InputError("import vectors one file at a time. Under one --name, they add up.")
        if match not in (None, "id"):
            raise InputError(f"--match {match}: vectors are matched by id. See --id-column.")
        done = pipeline.import_features(dataset, files[0], name=name, columns=columns, cache=cache)
        _show_vectors(done, as_json)
        return
    if columns:
        raise InputError("--columns is for vectors in an .npz or a Parquet file, not for regions.")
    result = pipeline.import_regions(dataset, files, name=name, match=match, cache=cache)
    detector = "imported" if name == "imported" else f"imported:{name}"
    if as_json:
        problems = [{"place": place, "reason": reason} for place, reason in result.problems]
        print_json({**asdict(result), "problems": problems, "detector": detector})
        return
    counts = [result.imported, result.cached, result.repeated, result.unmatched]
    header = ["imported", "cached", "repeated", "not in DATA", "left out"]
    print_table(header, [[*counts, len(result.problems)]])
    if result.missing:
        say(f"Memes with no regions: {len(result.missing)} ({listing(result.missing, 5)})")
    say(f"To use these as `regions`, add --detector {shlex.quote(detector)} to a command.")


@command(pipeline.export, reads=takes_dataset, features={"spelling": "--stages"})
def export(dataset: Dataset, out: str, as_json: bool, **arguments: Any) -> None:
    """Write a dataset's features to one file, for use in other programs.

    The file has each meme's id and features, in manifest order. Features that the cache lacks are
    extracted first, and memes that fail are left out.
    """
    written = pipeline.export(dataset, out, **arguments)
    if as_json:
        print_json({"out": out, "memes": written, "left_out": len(dataset.memes) - written})
    else:
        say(f"Wrote {written} of {len(dataset.memes)} memes to {out}")


def _show_vectors(done: VectorImport, as_json: bool) -> None:
    if as_json:
        print_json(asdict(done))
        return
    counts = [done.imported, done.cached, len(done.unknown), len(done.missing), done.width]
    header = ["imported", "cached", "not in DATA", "memes with no row", "width", "read from"]
    print_table(header, [[*counts, listing(done.columns, 5)]])
    say(f"To use these, add {done.name} to --features.")


def _existing_root(cache: str | None) -> Path:
    root = cache_root(cache)
    if not root.is_dir():
        raise InputError(f"no cache at {root}. Check --cache and $MEMEFUSE_CACHE.")
    return root


cache = click.Group(
    "cache",
    [list_command, verify, prune, compact_command, forget_command, import_command, export],
    help="Maintain the feature cache, and import or export features.",
)
