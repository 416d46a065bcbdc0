"""Packing many items at once gives what packing each gives."""

import numpy as np
import pytest

from shardfeed.items.alike import pack_all, unpack_all
from shardfeed.items.packed import pack
from tests.objects.test_from_dataset import described

ITEMS = {
    "tuples": lambda i: (np.full((2, 3), i, np.int16).T, i, i / 3),
    "dicts": lambda i: {"a": np.float32(i), "b": {"c": (-i,), "d": np.array(i)}, "e": np.full(3, i % 2, bool)},
    "keys in another order": lambda i: dict(sorted({"a": 1, "b": 2}.items(), reverse=i == 2)),
    "large integers": lambda i: (2**63 - 2 + i,),
    "an int among floats": lambda i: (i or 0.5,),
    "byte order": lambda i: np.full(2, i, ">i4"),
    "ragged": lambda i: (np.zeros(i), [i, (i, 0.5)], str(i), i > 1, None),
    "empty": lambda _: ((), {}, np.zeros(0)),
}


@pytest.mark.parametrize("kind", ITEMS)
def test_many_at_once_are_as_each_alone(kind):
    items = [ITEMS[kind](i) for i in range(4)]
    assert pack_all(items) == [pack(item) for item in items]
    assert described(unpack_all(pack_all(items))) == described(items)
