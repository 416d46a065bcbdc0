"""What a Feed remembers of its loaders: where the last one on each stream of samples stopped."""

from __future__ import annotations

import logging
import os
import weakref
from dataclasses import dataclass, field

from shardfeed.cluster.client import Cluster
from shardfeed.job.ranks import Placement
from shardfeed.loader.position import IteratorProgress
from shardfeed.order.offset import NO_OFFSET, Offset, Stop, offset_after, repeats
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor
from shardfeed.views.base import View

log = logging.getLogger("shardfeed")

# Loaders that differ in one of these draw from unrelated streams, so neither could go on from the other.
_STREAM_OPTIONS = ("seed", "shuffle", "weights", "sampling", "partition")


@dataclass
class _Stream:
    latest: dict[tuple[int, int], IteratorProgress | Stop] = field(default_factory=dict)  # by rank and world size
    announced: bool = False


_streams: weakref.WeakKeyDictionary[Cluster, dict[tuple[object, ...], _Stream]] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_streams.clear)


class Predecessors:
    """Where earlier loaders had stopped when one was made, so that two made together agree."""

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

    def begin(self, order: Order, placement: Placement, offset: Offset, start: Cursor) -> IteratorProgress:
        """Makes this the progress that later loaders go on from."""
        self._stream.latest[placement.rank, placement.world_size] = progress = IteratorProgress(
            self._size, order, offset, start
        )
        return progress

    def end(self, placement: Placement, progress: IteratorProgress) -> None:
        """Keeps two numbers in place of the progress, which holds arrays."""
        if self._stream.latest[who := (placement.rank, placement.world_size)] is progress:
            self._stream.latest[who] = progress.stop
