"""Where a plan goes on from the stop of another."""

import numpy as np
import pytest

from shardfeed.hashing import epoch_seed
from shardfeed.order.offset import NO_OFFSET, offset_after, stop_at
from shardfeed.order.options import Order
from shardfeed.order.plan import Plan
from shardfeed.order.steps import Cursor
from shardfeed.views.mixing import Mix
from tests.order.planning import view_of

SIZE = 47


def read(view, order, offset, epoch, most=None):
    """Each step's (positions, seeds) by rank, and the stop after them, which all ranks must share."""
    plan = Plan(view, order, lambda _, positions: positions % 7 + 1, offset)
    ranks, stops = [], set()
    for rank in range(order.world_size):
        blocks = plan.steps(Cursor(epoch), rank, epoch_seed(0, epoch + offset.epochs))
        steps = [block[index : index + 1] for block in blocks for index in range(len(block))][:most]
        ranks.append([(step.positions[step.valid].tolist(), step.seeds.tolist()) for step in steps])
        stops.add(stop_at(len(view), order, offset, steps[-1].cursor(0)))
    [stop] = stops
    return list(zip(*ranks, strict=True)), stop


def flat(steps):
    return [position for step in steps for positions, _ in step for position in positions]


@pytest.mark.parametrize("epoch_size", [None, 16, 2.0])
@pytest.mark.parametrize(
    "options",
    [
        *({"last_batch": tail, "wrap": wrap} for tail in ("partial", "fill", "drop") for wrap in (False, True)),
        *({"shuffle": shuffle} for shuffle in (False, "once", "blocks")),
        *({"partition": part, "last_batch": tail} for part in ("sticky", "rotate") for tail in ("partial", "drop")),
        {"sampling": "fresh"},
        {"sampling": "fixed", "weights": np.arange(SIZE)},
        {"weights": np.arange(SIZE)},
        {"bucket_by": "tokens"},
        {"batch_size": None, "max_tokens": 16},
        {"pack": 8},
        {"pack": 8, "pack_mode": "best_fit"},
        {"mixed": True},
    ],
    ids=str,
)
def test_a_plan_for_each_epoch_gives_what_one_plan_does(options, epoch_size):
    options = {"batch_size": 2, "world_size": 3, "epoch_size": epoch_size} | options
    view = Mix([view_of(30), view_of(7)], [30, 17]) if options.pop("mixed", False) else view_of(SIZE)
    order, offset = Order(**options), NO_OFFSET
    for epoch in range(4):
        steps, stop = read(view, order, offset, 0)
        assert steps == read(view, order, NO_OFFSET, epoch)[0]
        offset = offset_after(len(view), order, stop)


@pytest.mark.parametrize("shuffle", [True, False, "once", "blocks"])
def test_short_epochs_of_any_sizes_and_stops_read_the_stream_with_no_gap(shuffle):
    random, view, seen, stop = np.random.default_rng(0), view_of(SIZE), [], None
    for _ in range(25):
        wrap = {"wrap": True, "last_batch": "fill"} if random.integers(2) else {}
        order = Order(int(random.integers(1, 5)), 2, shuffle, epoch_size=int(random.integers(8, 30)), **wrap)
        offset = offset_after(SIZE, order, stop) if stop else NO_OFFSET
        steps, stop = read(view, order, offset, 0, int(random.integers(1, 8)))
        seen += flat(steps)
    passes = [flat(read(view, Order(SIZE, 1, shuffle), NO_OFFSET, epoch)[0]) for epoch in range(20)]
    assert seen == np.concatenate(passes)[: len(seen)].tolist()


def test_each_slice_goes_on_from_within_a_short_epoch():
    view, seen, offset = view_of(48), [], NO_OFFSET
    for size, most in (2, 3), (5, 1), (1, 5):
        order = Order(size, 3, partition="sticky", epoch_size=30)
        steps, stop = read(view, order, offset, 0, most)
        seen, offset = seen + flat(steps), offset_after(48, order, stop)
    assert sorted(seen) == list(range(48))


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"partition": "rotate"}, {"bucket_by": "tokens"}], ids=str)
@pytest.mark.parametrize("epoch_size", [None, 20])
def test_a_whole_epoch_holds_each_sample_once_wherever_the_last_plan_stopped(options, epoch_size):
    view, order = view_of(SIZE), Order(3, 2, **options)
    before, stop = read(view, Order(2, 2, epoch_size=epoch_size, **options), NO_OFFSET, 0, 2)
    after = flat(read(view, order, offset_after(SIZE, order, stop), 0)[0])
    assert sorted(after) == list(range(SIZE))
    assert (after[:8] == flat(before)) == ("shuffle" in options)
