"""Bucketing with a fixed batch size, as a rearrangement of the epoch's places.

Whole steps are sorted within windows and then shuffled. The remainder stays the stream's last samples, so that
last_batch="drop" favours no length, and the tail is cut as in any other epoch.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.order.by_length.windows import windows
from shardfeed.order.epoch import Epoch

# Padding is about 2 / (steps in a window) on lognormal lengths, so 64 steps give 3%.
_WINDOW_STEPS = 64
_WINDOW_SAMPLES = 2**15
# Huge steps get fewer to a window, so that the first comes soon. They span many ranks, and each pads only its own run.
_FEWEST_STEPS = 8
_MOST_SAMPLES = 2**20


class Buckets:
    """One epoch's bucketed places, for one reader that moves forward."""

    def __init__(self, epoch: Epoch, measure: Callable[[Ints], Ints], step_size: int) -> None:
        self._epoch, self._measure, self._step_size = epoch, measure, step_size
        samples = min(max(_WINDOW_STEPS * step_size, _WINDOW_SAMPLES), _MOST_SAMPLES)
        self.window_steps = max(samples // step_size, _FEWEST_STEPS)
        self._start, self._arranged = 0, np.empty(0, np.int64)

    def positions(self, places: Ints) -> Ints:
        """The view positions at these ascending places."""
        parts = []
        while len(places):
            if not self._start <= places[0] < self._start + len(self._arranged):
                self._arrange(int(places[0]))
            inside = places.searchsorted(self._start + len(self._arranged))
            parts.append(self._arranged[places[:inside] - self._start])
            places = places[inside:]
        return np.concatenate(parts)

    def _arrange(self, place: int) -> None:
        step, length = self._step_size, self._epoch.length
        size, whole = self.window_steps * step, length // step * step
        if place < whole:
            start, stop = min(place // size, max(whole // size - 1, 0)) * size, whole
        else:
            start, stop = whole, length
        window = next(windows(self._epoch, self._measure, size, start, stop))
        steps = window.positions[window.longest_first()].reshape(-1, min(step, stop - start))
        self._start, self._arranged = start, steps[self._epoch.shuffled(len(steps), start)].ravel()
