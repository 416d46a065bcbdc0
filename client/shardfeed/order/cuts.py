"""How a run of items (samples, or packed rows) is cut into steps, and a step into the ranks' batches."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Bools, Ints
from shardfeed.order.options import Order


class Batches(NamedTuple):
    """One rank's batches: batch i is items[bounds[i]:bounds[i + 1]]."""

    items: Ints
    valid: Bools
    bounds: Ints


class Cuts(NamedTuple):
    """`whole` steps of `size` items from `start` on, then shorter steps that end at `ends`."""

    start: int
    size: int
    whole: int
    ends: tuple[int, ...] = ()

    @property
    def steps(self) -> int:
        return self.whole + len(self.ends)

    def edges(self, first: int, stop: int) -> Ints:
        """Where steps first to stop - 1 begin, followed by where the last of them ends."""
        edges = self.start + self.size * np.arange(first, stop + 1)
        for step, end in enumerate(self.ends, self.whole + 1):
            if first <= step <= stop:
                edges[step - first] = end
        return edges


def cut(order: Order, start: int, stop: int) -> Cuts:
    """The steps over items start to stop - 1. Cutting again from any of their edges gives the same later steps."""
    size, ranks = order.global_size, order.world_size
    whole, rest = divmod(stop - start, size)
    if not rest or order.last_batch == "drop":
        return Cuts(start, size, whole)
    if rest < ranks < size and whole:
        return Cuts(start, size, whole - 1, (stop - (size + rest) // 2, stop))
    return Cuts(start, size, whole, (stop,))


def cut_portion(order: Order, length: int, shortest: int, longest: int) -> Cuts:
    """The steps over one portion, as many as every other portion has. Their lengths differ by at most one."""
    size = order.global_size // order.world_size
    if order.last_batch == "drop":
        return Cuts(0, size, shortest // size)
    whole, rest = divmod(length, size)
    if rest:
        return Cuts(0, size, whole, (length,))
    if length == longest:
        return Cuts(0, size, whole)
    return Cuts(0, size, whole - 1, (length - (size > 1), length))


def deal(order: Order, edges: Ints, rank: int, ranks: int) -> Batches:
    """This rank's run of each step between `edges`, with filler. Lower ranks take the extras."""
    each, extras = np.divmod(edges[1:] - edges[:-1], ranks)
    counts = each + (rank < extras)
    firsts = edges[:-1] + each * rank + np.minimum(extras, rank)
    widths = np.maximum(counts, order.global_size // order.world_size if order.last_batch == "fill" else 1)
    items, bounds = runs(firsts, widths)
    if (widths == counts).all():
        return Batches(items, np.ones(len(items), bool), bounds)
    # An empty run starts at its step's end, so the item before it is the last one of the step.
    lasts = np.repeat(firsts + counts - 1, widths)
    return Batches(np.minimum(items, lasts), items <= lasts, bounds)


def runs(firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """The ranges firsts[i] to firsts[i] + counts[i] - 1 end to end, and their bounds."""
    bounds = bounds_of(counts)
    return np.repeat(firsts - bounds[:-1], counts) + np.arange(bounds[-1]), bounds


def bounds_of(counts: Ints) -> Ints:
    """0, then the running total."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=bounds[1:])
    return bounds
