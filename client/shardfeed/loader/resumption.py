"""What a Feed remembers of its loaders: where the last one on each stream of samples stopped."""

from __future__ import annotations

import logging
import os
import weakref
from dataclasses import dataclass, field

from shardfeed.cluster.client import Cluster
from shardfeed.job.ranks import Placement
from shardfeed.order.offset import NO_OFFSET, Offset, Stop, offset_after, repeats, stop_at
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor, Steps
from shardfeed.views.base import View

log = logging.getLogger("shardfeed")

# Loaders that differ in one of these draw from unrelated streams, so neither could go on from the other.
_STREAM_OPTIONS = ("seed", "shuffle", "weights", "sampling", "partition")


@dataclass(slots=True)
class Reading:
    """One iterator's progress. Each step is noted, and the rest is worked out only when someone asks."""

    size: int
    order: Order
    offset: Offset
    last: Cursor | tuple[Steps, int]

    def move(self, steps: Steps, index: int) -> None:
        self.last = steps, index

    @property
    def cursor(self) -> Cursor:
        last = self.last
        return last if isinstance(last, Cursor) else last[0].cursor(last[1])

    @property
    def stop(self) -> Stop:
        return stop_at(self.size, self.order, self.offset, self.cursor)


@dataclass
class _Stream:
    latest: dict[tuple[int, int], Reading | Stop] = field(default_factory=dict)  # by rank and world size
    announced: bool = False


_streams: weakref.WeakKeyDictionary[Cluster, dict[tuple[object, ...], _Stream]] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_streams.clear)


class Trail:
    """One loader's link to the others. It sees them as they stood when it was made, so two made together agree."""

    def __init__(self, cluster: Cluster, view: View, order: Order, job: str | None) -> None:
        self._size, settings = len(view), order.describe()
        key = (view.fingerprint, *(settings[name] for name in _STREAM_OPTIONS), job if order.seed is None else None)
        own_seed = order.seed is None and job is None
        self._stream = _Stream() if own_seed else _streams.setdefault(cluster, {}).setdefault(key, _Stream())
        latest = self._stream.latest.copy()
        self._stops = {who: each if isinstance(each, Stop) else each.stop for who, each in latest.items()}

    def offset(self, order: Order, placement: Placement) -> Offset:
        """The offset with which this rank goes on."""
        stop = self._stops.get((placement.rank, placement.world_size))
        return offset_after(self._size, order, stop) if stop else NO_OFFSET

    def announce(self, order: Order, offset: Offset) -> None:
        """Says, once for each stream, that a loader does not start at its beginning."""
        if offset != NO_OFFSET and not self._stream.announced and not repeats(self._size, order):
            self._stream.announced = True
            log.warning(
                "This loader's samples go on from where the last loader on the same view and seed stopped. "
                "To repeat them from the start, pass epoch=0"
            )

    def begin(self, order: Order, placement: Placement, offset: Offset, start: Cursor) -> Reading:
        """Makes this the reading that later loaders go on from."""
        self._stream.latest[placement.rank, placement.world_size] = reading = Reading(self._size, order, offset, start)
        return reading

    def end(self, placement: Placement, reading: Reading) -> None:
        """Keeps two numbers in place of the reading, which holds arrays."""
        if self._stream.latest[who := (placement.rank, placement.world_size)] is reading:
            self._stream.latest[who] = reading.stop
