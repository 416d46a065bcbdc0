"""Steps by a budget of tokens, padding included.

Steps depend on the global budget alone, so that a checkpoint resumes at another world size. Each must also fit every
rank's own budget. So a step takes only as many samples as fit however the global budget is divided among ranks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.order.by_length.windows import windows
from shardfeed.order.cuts import bounds_of, deal, runs
from shardfeed.order.epoch import Epoch
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor, Steps, Totals

_MIN_WINDOW, _MAX_WINDOW = 2**15, 2**20


def budget_steps(
    order: Order, epoch: Epoch, measure: Callable[[Ints], Ints], cursor: Cursor, rank: int
) -> Generator[Steps, None, Totals]:
    """The steps after `cursor`, a window at a time."""
    budget, multiple = order.global_size, order.length_multiple
    shares = _divisors(budget)
    step, skip = cursor.step, cursor.skip
    for window in windows(epoch, measure, min(max(budget // 4, _MIN_WINDOW), _MAX_WINDOW), cursor.offset):
        room = budget // order.world_size // multiple * multiple
        window.check_fits(room, f"max_tokens={order.max_tokens}", "raise max_tokens")
        samples = window.longest_first() if order.bucket_by else np.arange(len(window.lengths))
        padded = -(-np.maximum(window.lengths[samples], 1) // multiple) * multiple
        edges = _edges(_capacities(padded, budget, shares).tolist())
        sizes = np.diff(edges)
        if order.bucket_by:
            turns = epoch.shuffled(len(sizes), window.start)
            sizes = sizes[turns]
            samples = samples[runs(edges[turns], sizes)[0]]
        if skip >= len(sizes):
            raise ValueError(f"the state is {skip} steps into a window that has {len(sizes)}; it is not this order's")
        items, valid, bounds = deal(order, bounds_of(sizes)[skip:], rank, order.world_size)
        skips = np.arange(skip + 1, len(sizes) + 1)
        offsets = np.full(len(skips), window.start)
        offsets[-1], skips[-1] = window.stop, 0
        chosen = samples[items]
        yield Steps(
            epoch.number,
            epoch.seed,
            step,
            window.positions[chosen],
            window.start + chosen,
            valid,
            bounds,
            offsets,
            skips,
        )
        step, skip = step + len(skips), 0
    return Totals(step)


def _divisors(number: int) -> Ints:
    small = np.arange(1, math.isqrt(number) + 1)
    small = small[number % small == 0]
    return np.union1d(small, number // small)


def _capacities(lengths: Ints, budget: int, shares: Ints) -> Ints:
    """Per sample: how many samples a step may hold if this is its longest."""
    distinct, which = np.unique(lengths, return_inverse=True)
    most = budget // distinct
    # A share that cannot hold the window's longest sample is refused, so it need not be allowed for.
    for share in shares[shares >= distinct[-1]].tolist():
        np.minimum(most, budget // share * (share // distinct), out=most)
    return most[which]


def _edges(capacities: list[int]) -> Ints:
    """Fills each step in turn. A small last step then takes from the one before, so that it has some for all ranks."""
    edges = _fill(capacities)
    if len(edges) > 2:
        both = capacities[edges[-3] :]
        fitting = _fill(both[::-1])[1]
        edges[-2] = min(edges[-2], edges[-1] - min(fitting, len(both) // 2))
    return np.array(edges, np.int64)


def _fill(capacities: list[int]) -> list[int]:
    edges, start, end = [0], 0, capacities[0]
    for index, capacity in enumerate(capacities):
        if start + capacity < end:
            end = start + capacity
        if index >= end:
            edges.append(index)
            start, end = index, index + capacity
    return [*edges, len(capacities)]
