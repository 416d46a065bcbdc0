"""Spreads several sources evenly over one endless run of places, by arithmetic that can be inverted.

The sources are halved again and again. At each halving, the first n places hold round(n * share) of the first half,
as in drawing a straight line on a grid. So with k sources, any stretch holds each source's share to within
ceil(log2 k) samples, and every `sum(counts)` places hold exactly `counts`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from shardfeed.arrays import Ints

MAX_PERIOD = 2**53


def sources_at(counts: Sequence[int], places: Ints) -> Iterator[tuple[int, Ints, Ints]]:
    """For each source that occurs: its number, which of `places` are its, and how many of its own precede each."""

    def descend(low: int, high: int, rows: Ints, places: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        if not len(rows):
            return
        if high - low == 1:
            yield low, rows, places
            return
        middle = (low + high) // 2
        first, total = sum(counts[low:middle]), sum(counts[low:high])
        before, remainder = _scale(places, first, total // 2, total)
        in_first = remainder + first >= total
        yield from descend(low, middle, rows[in_first], before[in_first])
        yield from descend(middle, high, rows[~in_first], (places - before)[~in_first])

    return descend(0, len(counts), np.arange(len(places)), places)


def places_of(counts: Sequence[int], source: int, turns: Ints) -> Ints:
    """The places at which `source` has these turns: the inverse of `sources_at`."""
    if len(counts) == 1:
        return turns
    middle = len(counts) // 2
    first, total = sum(counts[:middle]), sum(counts)
    if source < middle:
        return _scale(places_of(counts[:middle], source, turns), total, total - total // 2 - 1, first)[0]
    return _scale(places_of(counts[middle:], source - middle, turns), total, total // 2, total - first)[0]


def _scale(values: Ints, times: int, plus: int, over: int) -> tuple[Ints, Ints]:
    """divmod(values * times + plus, over), exactly, though the product may not fit 64 bits.

    Floats come within a few units of the quotient. The remainder that this leaves is small, so wrapping integer
    arithmetic gets it right, and it corrects the quotient.
    """
    rounds, values = np.divmod(values, over)
    estimate = (values * (times / over)).astype(np.int64)
    correction, remainder = np.divmod(values * times + plus - estimate * over, over)
    return rounds * times + estimate + correction, remainder
