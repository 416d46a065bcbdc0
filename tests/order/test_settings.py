import json

import numpy as np
import pytest

from shardfeed.order.options import Order
from shardfeed.v1 import order_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.views.mixing import Mix
from tests.order.planning import sequence, view_of

BUDGET = {"batch_size": None, "max_tokens": 64}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.0}, "batch_size is 2.0; expected an integer"),
        ({"batch_size": True}, "batch_size is True"),
        ({"batch_size": None}, "exactly one"),
        ({"max_tokens": 64}, "exactly one"),
        ({"world_size": 0}, "world_size is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"shuffle": "yes"}, "shuffle is 'yes'; expected one of True, False, 'once', 'blocks'"),
        ({"last_batch": "pad"}, "last_batch is 'pad'"),
        ({"wrap": "no"}, "wrap is 'no'"),
        ({"epoch_size": 0}, "epoch_size is 0"),
        ({"epoch_size": float("nan")}, "epoch_size is nan"),
        ({"epoch_size": 1e6}, "an int to count samples"),
        ({"epoch_size": 11, "sampling": "fixed"}, "subset of 11 samples; expected at most 10"),
        ({"weights": [1] * 9}, "weights has 9 values; expected 10"),
        ({"weights": [0] * 10}, "no value above 0"),
        ({"weights": [1, -1]}, r"weights\[1\] is -1"),
        ({"weights": [1, np.inf]}, r"weights\[1\] is inf"),
        ({"weights": "label"}, "one number for each sample"),
        ({"weights": [1] * 10, "shuffle": False}, "shuffle=False cannot go with weights"),
        ({"weights": [1] * 10, "partition": "sticky"}, "cannot go with weights"),
        ({"partition": "sticky", "wrap": True}, "cannot go with wrap"),
        ({"partition": "rotate", "world_size": 11}, "each of 11 ranks, and the view has 10"),
        ({"partition": "sticky", "world_size": 3, "batch_size": 4, "last_batch": "drop"}, "whole step of 12"),
        ({"partition": "sticky", "pack": 8}, "cannot go with pack"),
        ({"last_batch": "drop", "world_size": 6}, "whole step of 12 .* has 10"),
        ({"wrap": True, "epoch_size": 1}, "whole step of 2 .* has 1"),
        ({"wrap": True, "sampling": "fresh"}, "cannot go with wrap"),
        ({"wrap": True, "pack": 8}, "cannot go with pack"),
        (BUDGET | {"last_batch": "fill"}, "cannot go with max_tokens"),
        (BUDGET | {"pack": 8}, "cannot go with max_tokens"),
        ({"bucket_by": "words"}, "expected one of the view's fields"),
        ({"bucket_by": "label"}, "a scalar"),
        ({"pack": 8, "bucket_by": "tokens"}, "cannot go with bucket_by"),
        ({"pack_separator": 0}, "only to packing"),
        ({"pack": 1, "pack_overlap": True}, "at least 2"),
        ({"pack": 8, "pack_mode": "best_fit", "pack_overlap": True}, "cannot go with pack_overlap"),
        ({"pack": 8, "pack_separator": 2**31}, "a value of 'tokens', a int32"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Order(**{"batch_size": 2} | options).check(view_of(10))


@pytest.mark.parametrize(
    ("view", "options", "message"),
    [
        (view_of(0), {}, "the view is empty"),
        (view_of(9, Field(name="image", kind=Field.IMAGE)), {"pack": 8}, "needs a field of sequences"),
        (view_of(9, sequence("source"), sequence("target")), BUDGET, "name one with bucket_by"),
        (view_of(9, sequence("tokens"), sequence("labels")), {"pack": 8, "pack_overlap": True}, "keeps them whole"),
        (Mix([view_of(4), view_of(5)], [5, 5]), {"partition": "sticky"}, "proportions of a mix"),
        (Mix([view_of(4), view_of(5)], [5, 5]), {"weights": [1] * 10}, "proportions of a mix"),
    ],
)
def test_options_that_do_not_suit_the_view_are_refused(view, options, message):
    with pytest.raises(ValueError, match=message):
        Order(**{"batch_size": 2} | options).check(view)


def test_the_tokens_give_the_lengths_rather_than_their_labels_or_masks():
    view = view_of(9, sequence("attention_mask"), sequence("labels"), sequence("words"), sequence("box", shape=[4]))
    assert Order(2).length_field(view) is None
    assert Order(2, pack=8).length_field(view) == Order(**BUDGET).length_field(view) == "words"
    assert Order(**BUDGET, bucket_by="labels").length_field(view) == "labels"


@pytest.mark.parametrize(
    "order",
    [
        Order(np.int64(2), seed=None, shuffle=np.False_, partition="rotate", epoch_size=np.float32(0.1)),
        Order(2, 3, seed=2**64 - 1, last_batch="fill", wrap=True, epoch_size=7, sampling="fixed", weights=[1, 2]),
        Order(None, max_tokens=64, bucket_by="tokens", max_length=9, length_multiple=8, shuffle="blocks"),
        Order(2, pack=8, pack_mode="concatenate", pack_separator=0, pack_overlap=True, epoch_size=1.0),
    ],
)
def test_settings_survive_the_wire_and_json(order):
    arrays = {}
    received = Order.from_proto(order_pb2.Order.FromString(order.to_proto(arrays).SerializeToString()), arrays.get)
    assert json.loads(json.dumps(order.describe())) == received.describe()
    assert len({order, received}) == 1


def test_a_message_with_only_sizes_means_the_defaults():
    assert Order(4, 2).to_proto({}) == order_pb2.Order(batch_size=4, world_size=2)
    with pytest.raises(ValueError, match="shuffle is 9"):
        Order.from_proto(order_pb2.Order(batch_size=4, world_size=2, shuffle=9), {}.get)


def test_changing_the_callers_weights_later_changes_nothing():
    weights = np.ones(3)
    order = Order(1, weights=weights)
    weights[0] = 5
    assert order == Order(1, weights=[1, 1, 1])
