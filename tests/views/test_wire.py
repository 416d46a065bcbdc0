import numpy as np
import pytest

from shardfeed.v1.view_pb2 import View
from shardfeed.views.base import MAX_DEPTH
from shardfeed.views.concatenation import Concat
from shardfeed.views.fields import Extended, Renamed
from shardfeed.views.mixing import Mix
from shardfeed.views.subsets import Selection, Slice, Split
from shardfeed.views.wire import from_proto, references
from shardfeed.views.zipping import Zip
from tests.views.made_up import samples, whole

A, B = whole(10, "a"), whole(10, "b")
KINDS = {
    "whole": A,
    "slice": Slice(A, 8, -2, 3),
    "selection": Selection(A, np.array([4, 1, 4]), 7),
    "split": Split(A, 2**64 - 1, 8, 5),
    "zip": Zip({"x": A, "y": B}),
    "mix": Mix([Selection(A, np.array([2, 1])), B], [4, 10]),
    "concat": Concat([Slice(A, 0, 1, 3), B]),
    "extended": Extended(A, B),
    "renamed": Renamed(A, {next(iter(A.fields)): "other"}),
}


def received(message, arrays):
    datasets = {"a": A.dataset, "b": B.dataset}
    return from_proto(View.FromString(message.SerializeToString()), datasets.__getitem__, arrays.__getitem__)


def test_fingerprints_stay_the_same_across_releases():
    assert {kind: view.fingerprint for kind, view in KINDS.items()} == {
        "whole": "a-10",
        "slice": "5af5daa0b41ee7c499455a80ee9a8113",
        "selection": "05c9099e9c487f12152c1069b9c68a4a",
        "split": "2ad6ffc2e7ed0c41d0bd98a15759d3b7",
        "zip": "616da0deff4010fb6cbc9f49be845b11",
        "mix": "d30d9ec8c45b8b4dcaf7e2c459b23e3b",
        "concat": "f2add0745a5cb3303d673deb3548018d",
        "extended": "00ea2e09c151180298a7df345a937725",
        "renamed": "68a2cc185a621ade6ea85104535cd37c",
    }


@pytest.mark.parametrize("view", KINDS.values(), ids=KINDS)
def test_a_view_survives_the_wire(view):
    arrays = {}
    message = view.to_proto(arrays)
    copy = received(message, arrays)
    assert (samples(copy), copy.fields) == (samples(view), view.fields)
    assert (copy.fingerprint, copy.salt) == (view.fingerprint, view.salt)
    assert references(message) == (set(view.datasets), set(arrays))


def test_the_deepest_view_survives_the_wire_and_a_deeper_one_is_refused():
    view = A
    for _ in range(MAX_DEPTH):
        view = Mix([view], [10])
    assert samples(received(view.to_proto({}), {})) == samples(A)
    with pytest.raises(ValueError, match="nest 25 deep"):
        Mix([view], [10])


@pytest.mark.parametrize(
    "message",
    [
        {},
        {"slice": {"count": 1}},
        {"slice": {"parent": {"dataset": "a"}, "start": 5, "count": 6}},
        {"slice": {"parent": {"dataset": "a"}, "step": -1, "count": 2}},
        {"split": {"parent": {"dataset": "a"}, "count": 2**64 - 1}},
        {"selection": {"parent": {"dataset": "a"}, "positions": "past the end"}},
        {"selection": {"parent": {"dataset": "a"}, "positions": "odd size"}},
        {"zip": {}},
        {"zip": {"members": [{"name": "x", "view": {"dataset": "a"}}] * 2}},
        {"mix": {}},
        {"mix": {"members": [{"view": {"dataset": "a"}, "count": 9}]}},
        {"mix": {"members": [{"view": {"dataset": "a"}, "count": 2**63}]}},
        {"mix": {"members": [{"view": {"dataset": "a"}, "count": 10}] * 10_001}},
    ],
)
def test_an_unsound_message_is_refused(message):
    with pytest.raises(ValueError):
        received(View(**message), {"past the end": np.array([10]).tobytes(), "odd size": b"123"})
