"""Stretches of an epoch, with the lengths of their samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.order.epoch import Epoch


@dataclass(frozen=True)
class Window:
    """The places start to stop - 1 of an epoch."""

    start: int
    stop: int
    positions: Ints
    lengths: Ints

    def longest_first(self) -> Ints:
        """Its samples by falling length. Equal ones keep the stream's order."""
        longest = int(self.lengths.max())
        # NumPy sorts 16-bit keys by radix, several times faster.
        return (longest - self.lengths).astype(np.min_scalar_type(longest)).argsort(kind="stable")

    def check_fits(self, room: int, limit: str, remedy: str) -> None:
        """Refuses a sample longer than `room`, since planning never cuts one silently."""
        longest = self.lengths.argmax()
        if self.lengths[longest] > room:
            raise ValueError(
                f"the sample at position {self.positions[longest]} has length {self.lengths[longest]}, and {limit} "
                f"leaves room for {room}; {remedy}, or add a Truncate transform"
            )


def windows(
    epoch: Epoch, measure: Callable[[Ints], Ints], size: int, start: int, stop: int | None = None
) -> Iterator[Window]:
    """Windows of `size` places from `start` on. The last takes the remainder too, so that none plans from too few."""
    stop = epoch.length if stop is None else stop
    while start < stop:
        end = start + size if stop - start >= 2 * size else stop
        positions = epoch.positions(np.arange(start, end))
        yield Window(start, end, positions, measure(positions))
        start = end
