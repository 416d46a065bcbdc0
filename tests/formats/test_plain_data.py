import pickle
import random
import struct
import tracemalloc
from collections import OrderedDict
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.parsing.plain_data import NotPlainError, unpack_msgpack, unpickle

PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=12,
)
protocols = pytest.mark.parametrize("protocol", [2, 3, 4, 5])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(PLAIN, st.integers(2, 5))
def test_plain_values_come_back_as_they_were(value, protocol):
    assert unpickle(pickle.dumps([value, value], protocol)) == [value, value]


@protocols
def test_arrays_keep_their_type_shape_and_order(protocol):
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid, grid, grid.T, grid.astype(">f4"), grid > 2, np.float16(1.5), np.array(3), np.empty((0, 4))]
    loaded = unpickle(pickle.dumps(OrderedDict(arrays=arrays), protocol))["arrays"]
    assert [(item.dtype, item.shape, item.tolist()) for item in loaded] == [
        (item.dtype, item.shape, item.tolist()) for item in arrays
    ]


@protocols
def test_what_is_not_plain_is_refused(protocol):
    cycle, doubling = [], [0]
    cycle.append(cycle)
    for _ in range(60):
        doubling = [doubling, doubling]
    for value in (print, range(3), {1}, {(1, 2): 3}, np.array([None]), np.empty((10**9, 0)), cycle, doubling):
        with pytest.raises(NotPlainError):
            unpickle(pickle.dumps(value, protocol))


def test_msgpack_numpy_arrays_are_read_unless_they_hold_pickles():
    array = {b"nd": True, b"type": "<i2", b"kind": b"", b"shape": [1, 2], b"data": b"\1\0\2\0"}
    scalar = {b"nd": False, b"type": "<i2", b"data": b"\7\0"}
    assert [item.tolist() for item in unpack_msgpack(msgpack.packb([array, scalar]))] == [[[1, 2]], 7]
    with pytest.raises(NotPlainError):
        unpack_msgpack(msgpack.packb(array | {b"type": [["", "|O"]], b"kind": b"O"}))


def test_msgpack_from_writers_that_stored_bytes_as_strings():
    assert unpack_msgpack(msgpack.packb([b"\xff\xd8", 1], use_bin_type=False)) == [b"\xff\xd8", 1]


def test_stated_lengths_allocate_nothing():
    tracemalloc.start()
    try:
        assert unpickle(b"\x80\4Nr\xff\xff\xff\x7f.") is None
        with pytest.raises(DataError, match="claims"):
            unpickle(b"\x80\4\x8e" + struct.pack("<Q", 1 << 32))
        with pytest.raises(DataError, match="damaged"):
            unpack_msgpack((b"\xdc\xff\xff" * 500).ljust(70_000, b"\0"))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("protocol", [2, 4, 5, "msgpack"])
def test_damage_raises_nothing_but_data_errors(protocol):
    value = {"a": [1, 2.5, None, (b"xy", "z")], "b": {b"nd": True, b"type": "<i2", b"shape": [1], b"data": b"\1\0"}}
    if protocol == "msgpack":
        load, sound = unpack_msgpack, msgpack.packb(value)
    else:
        load, sound = unpickle, pickle.dumps([value, np.arange(3), np.int8(1)], protocol)
    rng = random.Random(0)
    for _ in range(2000):
        data = bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), rng.choice(sound)])
        with suppress(DataError):
            load(bytes(data))
    for end in range(len(sound)):
        with pytest.raises(DataError):
            load(sound[:end])
