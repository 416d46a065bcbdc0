"""How one round is timed. Each way takes a contestant's batches, and gives figures by name; "rate" is always one."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any

Figures = dict[str, float]
Batches = Iterator[tuple[int, Any, Any]]


def steady(batches: Batches, seconds: float) -> Figures:
    """What was read ahead during the others' rounds is used up first, and does not count."""
    rate(batches, seconds / 3)
    return from_the_start(batches, seconds)


def from_the_start(batches: Batches, seconds: float) -> Figures:
    return {"rate": rate(batches, seconds)}


def whole_epoch(batches: Batches, _seconds: float) -> Figures:
    return from_the_start(batches, math.inf)


def rate(batches: Iterable[tuple[Any, ...]], seconds: float) -> float:
    """The batches' counts a second, until the time or the batches run out."""
    start, total = time.perf_counter(), 0
    for batch in batches:
        total += batch[0]
        if time.perf_counter() - start >= seconds:
            break
    return total / (time.perf_counter() - start)


def calls_per_second(call: Callable[[], object], seconds: float) -> float:
    call()
    return rate(((1, each()) for each in repeat(call)), seconds)


def elapsed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
