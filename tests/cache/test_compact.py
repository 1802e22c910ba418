"""Merging shards changes no row, whoever is reading or writing meanwhile."""

import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memefuse.cache import StageStore, compact, digest_bytes, find_damage, upkeep
from memefuse.cache.shard import find_shards, read_contents

from helpers import flip_byte

LIMIT = "memefuse.cache.rewriting.MERGED_BYTES"


def open_store(root):
    return StageStore(Path(root), "text", {"weights": "tiny"})


def keys(numbers):
    return [digest_bytes(str(number).encode()) for number in numbers]


def put(root, numbers, value=0, tokens=False, failures=None, device="cpu"):
    """Each row holds its number and `value`, which tells one copy of it from another."""
    columns = {"v": np.array([[number, value] for number in numbers], np.float32)}
    if tokens:
        columns["t"] = [np.full((number % 3, 2), value, np.float16) for number in numbers]
    open_store(root).write(keys(numbers), columns, failures or {}, {"device": device})


def everything(root):
    store = open_store(root)
    return {name: store.read(sorted(store.keys(name)), name) for name in store.columns}


@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 12), min_size=1), st.booleans()), min_size=1, max_size=5
    ),
    st.sampled_from([40_000, 100_000, 2**26]),
)
def test_every_row_keeps_its_value_though_copies_of_it_differ(shards, limit):
    with tempfile.TemporaryDirectory() as root, patch(LIMIT, limit):
        for value, (numbers, tokens) in enumerate(shards):
            put(root, numbers, value, tokens)
        before = everything(root)
        compact(Path(root))
        np.testing.assert_equal(everything(root), before)


def test_shards_merge_with_their_failures_and_keep_their_provenance(cli, cache):
    for number in range(6):
        failures = {keys([100 + number])[0]: f"reason {number}"}
        put(cache, [number], failures=failures, device=["cpu", "cuda"][number % 2])
    [stage] = cli("cache", "compact", "--json").json["stages"]
    assert (stage["before"], stage["after"]) == (6, 2)
    store = open_store(cache)
    assert sorted(store.failures.values()) == [f"reason {number}" for number in range(6)]
    parts = map(read_contents, store.shards)
    by_device = {json.loads(part.provenance)["device"]: part.keys for part in parts}
    assert by_device == {"cpu": keys([0, 2, 4]), "cuda": keys([1, 3, 5])}
    assert cli("cache", "compact").code == 0 and open_store(cache).shards == store.shards


def test_a_reader_that_opened_before_the_merge_reads_on(cache):
    for number in range(4):
        put(cache, [number])
    reader = open_store(cache)
    compact(cache)
    assert reader.read(keys([3, 0]), "v").tolist() == [[3, 0], [0, 0]]


def test_an_interrupted_merge_loses_nothing(cache):
    for number in range(4):
        put(cache, [number])
    before, unlink = everything(cache), Path.unlink

    def interrupted(path, **options):
        unlink(path, **options)
        if path.suffix == ".h5":
            raise KeyboardInterrupt

    with patch.object(Path, "unlink", interrupted), pytest.raises(KeyboardInterrupt):
        compact(cache)
    np.testing.assert_equal(everything(cache), before)
    assert compact(cache)[0].after == 1
    np.testing.assert_equal(everything(cache), before)


def test_damage_is_not_merged_into_a_sound_shard(cache):
    for number in range(3):
        put(cache, [number])
    flip_byte(damaged := find_shards(open_store(cache).folder)[1], -1)
    assert compact(cache)[0].after == 2
    assert open_store(cache).missing(keys(range(3)), ["v"]) == keys([1])
    assert find_damage(cache)[1] == [damaged]


@pytest.mark.parametrize("step", ["is_intact", "read_contents"])
def test_verify_and_list_go_on_if_shards_are_merged_under_them(cache, monkeypatch, step):
    store, real = StageStore(cache, "stage", {}), getattr(upkeep, step)
    for key in "abc":
        store.write([32 * key], {"x": np.ones((1, 2), np.float32)}, {}, {})
    monkeypatch.setattr(upkeep, step, lambda path: compact(cache) and real(path))
    assert upkeep.find_damage(cache)[1] == [] and upkeep.list_stages(cache)[0].rows == 3
