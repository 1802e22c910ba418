"""Two imports at once under one name both take effect."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from memefuse.cache import imports
from memefuse.pipeline import import_features, import_regions, read_dataset
from memefuse.pipeline.importing import regions

from region_files import tsv_line


def save_vectors(name, ids):
    np.savez(name, id=ids, embedding=np.ones((len(ids), 2)))
    return f"{name}.npz"


def save_regions(name, ids):
    Path(f"{name}.tsv").write_text("".join(tsv_line(id_, 0) for id_ in ids))
    return f"{name}.tsv"


@pytest.mark.parametrize(
    ("store", "save", "module", "step"),
    [
        (import_features, save_vectors, imports, "write_json"),
        (import_regions, save_regions, regions, "write_pin"),
    ],
)
def test_neither_import_is_lost(store, save, module, step, data, monkeypatch):
    dataset = read_dataset(data)
    ids = [meme.id for meme in dataset.memes]
    files = [save("a", ids[:30]), save("b", ids[30:])]
    real, both, finished = getattr(module, step), threading.Barrier(2), threading.Event()

    def in_the_worst_order(*arguments):
        """If both get here at once, one writes the name's record after the other has finished."""
        with suppress(threading.BrokenBarrierError):
            if both.wait(1):
                finished.wait()
        real(*arguments)

    def run(file):
        try:
            return store(dataset, file, name="mine").imported
        finally:
            finished.set()

    monkeypatch.setattr(module, step, in_the_worst_order)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, files)) == [30, 42]
    again = store(dataset, files[0], name="mine")
    assert (again.cached, again.missing) == (30, [])
