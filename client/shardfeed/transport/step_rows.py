"""Fetches the rows of steps. Under on_error="mask" filler stands in for bad ones, chosen by the step alone."""

from __future__ import annotations

import dataclasses
import itertools
import math
import threading
from collections.abc import Iterator

import numpy as np

from shardfeed.arrays import Seeds
from shardfeed.errors import DataError
from shardfeed.order.steps import Steps
from shardfeed.schema.nulls import has_advice
from shardfeed.transport.fetcher import Fetched, Fetcher

_NEIGHBOURS = 99
_DISTANT = 100
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


def fetch_steps(fetcher: Fetcher, steps: Steps, stop: threading.Event) -> tuple[Steps, Fetched, dict[int, str]]:
    """The steps with any filler in place, their rows, and the cause for each entry that was bad and is now filler."""
    if steps.pieces is not None:
        windows = np.stack([steps.pieces.start, steps.pieces.length], 1)
        return steps, fetcher.fetch(steps.positions, stop, windows=windows), {}
    seeds = steps.seeds if fetcher.seeded else None
    fetched = fetcher.fetch(steps.positions, stop, seeds=seeds, steps=np.diff(steps.bounds).tolist())
    if not fetched.bad:
        return steps, fetched, {}
    if not fetcher.spec.mask_errors:
        cause = next(iter(fetched.bad.values()))
        raise DataError(cause if has_advice(cause) else f"{cause}. To train past bad samples, pass on_error='mask'")
    bad = {entry: cause for entry, cause in fetched.bad.items() if steps.valid[entry]}
    return *_with_filler(fetcher, steps, seeds, fetched, stop), bad


def _with_filler(
    fetcher: Fetcher, steps: Steps, seeds: Seeds | None, fetched: Fetched, stop: threading.Event
) -> tuple[Steps, Fetched]:
    """Each bad entry repeats the last good one of its step. A step that has none tries other samples of the view."""
    positions, places, valid = steps.positions, steps.places, steps.valid.copy()
    valid[list(fetched.bad)] = False
    entries, sizes = np.arange(len(positions)), np.diff(steps.bounds)
    last_positions = positions[steps.bounds[1:] - 1].repeat(sizes)
    size = len(fetcher.view)
    distances = _distances(size)
    while True:
        good = entries.copy()
        good[list(fetched.bad)] = -1
        last_good = np.maximum.reduceat(good, steps.bounds[:-1]).repeat(sizes)
        origins = np.where((good < 0) & (last_good >= 0), last_good, entries)
        fetched, positions, places = fetched.repeating(origins), positions[origins], places[origins]
        if not fetched.bad:
            return dataclasses.replace(steps, positions=positions, places=places, valid=valid), fetched
        if (distance := next(distances, None)) is None:
            tries = _NEIGHBOURS + _DISTANT
            tried = "every sample is bad" if size <= tries else f"{tries} samples from all over the data are bad"
            cause = next(iter(fetched.bad.values()))
            raise DataError(f"{tried}, so on_error='mask' has none to fill with. The last: {cause}")
        rows = np.flatnonzero(last_good < 0)
        positions[rows] = (last_positions[rows] + distance) % size
        others = fetcher.fetch(positions[rows], stop, seeds=None if seeds is None else seeds[rows])
        fetched = fetched.replacing(rows, others)


def _distances(size: int) -> Iterator[int]:
    """How far on from a step's last sample to look, in a view of this size.

    The next samples come first. Since damage often lies together, the others are spread evenly over the rest.
    """
    yield from range(1, min(size, _NEIGHBOURS) + 1)
    if (rest := size - _NEIGHBOURS) > 0:
        stride = next(each for each in itertools.count(int(rest * _GOLDEN_SECTION)) if math.gcd(each, rest) == 1)
        yield from (_NEIGHBOURS + 1 + turn * stride % rest for turn in range(1, min(rest, _DISTANT) + 1))
