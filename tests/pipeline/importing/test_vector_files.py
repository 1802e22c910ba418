"""Properties of the readers of `.npz`, `.npy` and Parquet vectors."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from memefuse.pipeline import InputError
from memefuse.pipeline.importing.vector_files import read_vectors

quick = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])


def npz(ids, values):
    np.savez("v.npz", id=ids, embedding=np.asfortranarray(values))
    return Path("v.npz")


def compressed(ids, values):
    swapped = values.astype(values.dtype.newbyteorder())
    np.savez_compressed("v.npz", ids=np.array(ids, object), features=swapped)
    return Path("v.npz")


def pickled(ids, values):
    rows = np.empty(len(ids), object)
    for index, row in enumerate(values):
        rows[index] = row
    np.savez("v.npz", id=[str(each).encode() for each in ids], embedding=rows)
    return Path("v.npz")


def npy(ids, values):
    np.save("v.npy", values)
    return Path("v.npy")


def parquet(columns):
    pq.write_table(pa.table(columns), "v.parquet", row_group_size=2)
    return Path("v.parquet")


def lists(ids, values):
    return parquet({"vector": pa.array(list(values)), "ID": ids})


def tensors(ids, values):
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(values)
    return parquet({"id": pa.array(ids).dictionary_encode(), "embedding": column})


def numeric(ids, values):
    return parquet({"meme_id": ids, **{f"f{n}": column for n, column in enumerate(values.T)}})


every_writer = pytest.mark.parametrize(
    "write", [npz, compressed, pickled, npy, lists, tensors, numeric]
)
matrices = arrays(
    st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64]),
    array_shapes(min_dims=2, max_dims=2, max_side=5),
    elements={"min_value": -100, "max_value": 100},
)
kinds_of_id = [st.integers(0, 2**62), st.text("ab01/.কü", min_size=1, max_size=6)]


@every_writer
@quick
@given(values=matrices, kind=st.sampled_from(kinds_of_id), data=st.data())
def test_what_is_written_is_read(write, values, kind, data):
    ids = data.draw(st.lists(kind, min_size=len(values), max_size=len(values)))
    table = read_vectors(write(ids, values))
    assert table.ids == (None if write is npy else [*map(str, ids)])
    assert table.values.dtype == np.float32
    assert np.array_equal(table.values, values.astype(np.float32))


@every_writer
@quick
@given(place=st.floats(0, 1, exclude_max=True), byte=st.none() | st.integers(0, 255))
def test_a_damaged_file_gives_a_table_or_a_message(write, place, byte):
    values = np.arange(12, dtype=np.float32).reshape(4, 3)
    data = (path := write(list("abcd"), values)).read_bytes()
    at = int(place * len(data))
    path.write_bytes(data[:at] + (b"" if byte is None else bytes([byte]) + data[at + 1 :]))
    try:
        table = read_vectors(path)
    except InputError as error:
        message = str(error)
    else:
        assert byte is not None
        assert path.suffix != ".npz" or np.array_equal(table.values, values)  # It has checksums.
        return
    assert path.name in message
