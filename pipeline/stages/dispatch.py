"""Dispatching a stage's missing rows for computation, in this process or on Ray workers."""

import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from memefuse.pipeline.cluster import Cluster
from memefuse.pipeline.data.media.chunks import in_chunks
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import Options
from memefuse.pipeline.stages.compute import make_rows
from memefuse.pipeline.stages.inputs import Item
from memefuse.pipeline.stages.models import Models
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.stages.work import Work
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

# Several jobs per worker, so that workers finish together. Each job ends by writing a shard.
JOBS_PER_WORKER = 4
SMALLEST_JOB, LARGEST_JOB = 16, 4096

# Computes and caches a stage's rows for some items, including the given sequence columns.
Compute = Callable[[Stage, Collection[str], Sequence[Item]], Work]


@contextmanager
def open_compute(options: Options) -> Iterator[Compute]:
    """Yield a `Compute` for whole datasets. It shows progress, and holds one model at a time."""

    def compute(stage: Stage, sequences: Collection[str], items: Sequence[Item]) -> Work:
        log.info("%s: extracting %d that the cache lacks", stage.name, len(items))
        with progress_bar(stage.name, len(items), "meme") as bar:
            if options.uses_ray:
                work = _compute_on_ray(options, cluster, stage, sequences, items, bar.update)
            else:
                models.release_unless_loaded(stage, sequences)
                work = make_rows(options, models, stage, sequences, items, bar.update)
        for note, count in work.notes.items():
            log.info("%s: %s: %d of %d", stage.name, note, count, len(items))
        return work

    models = Models(options.device)
    with Cluster(options) as cluster:
        try:
            yield compute
        finally:
            models.release()


def _compute_on_ray(
    options: Options,
    cluster: Cluster,
    stage: Stage,
    sequences: Collection[str],
    items: Sequence[Item],
    advance: Callable[[int], Any],
) -> Work:
    def build() -> Callable[[Sequence[Item]], Work]:
        return partial(make_rows, options, Models(options.device), stage, sequences)

    shares = cluster.shares(use_gpus=not stage.is_int8)
    size = math.ceil(len(items) / (JOBS_PER_WORKER * shares.actors) / SMALLEST_JOB) * SMALLEST_JOB
    if "image" not in stage.extractor.reads:  # Pictures are fetched in the dataset's order.
        items = sorted(items, key=lambda item: -len(item.text or ""))  # So that batches pad little.
    sizes, work = list[int](), Work()

    def jobs() -> Iterator[list[Item]]:
        for job in in_chunks(map(Item.fetched, items), Item.source, min(size, LARGEST_JOB)):
            sizes.append(len(job))
            yield job

    with closing(cluster.map(build, jobs(), shares)) as results:
        for number, part in results:
            # A node that lacks the dataset is an error, and not a set of bad memes.
            if part.open_errors:
                raise InputError(
                    f"a Ray worker {part.open_errors[0]}. Every node needs the pictures under "
                    "the same path."
                )
            work.add(part)
            advance(sizes[number])
    stage.store.refresh()
    wanted = (item.key for item in items if item.key not in work.failures)
    if lost := stage.store.missing(wanted, [*stage.extractor.outputs, *sequences]):
        raise OSError(f"{len(lost)} rows that Ray's workers wrote are not in {stage.store.folder}")
    return work
