"""Which epoch a loader is in, and where its next iterator starts."""

from __future__ import annotations

import copy
import dataclasses
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from shardfeed.batch import Batch
from shardfeed.cluster.client import Cluster
from shardfeed.errors import ConflictError, ShardfeedError
from shardfeed.job.ranks import Placement
from shardfeed.job.stats import Meter, Stats
from shardfeed.loader.options import Contents
from shardfeed.loader.rank_watch import Placer, group_exists
from shardfeed.loader.resumption import Reading, Trail
from shardfeed.loader.session import Session
from shardfeed.order import checkpoint
from shardfeed.order.offset import NO_OFFSET, Offset
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor
from shardfeed.views.balancing import view_of
from shardfeed.views.base import View


class Epochs:
    """The state that a loader shares with those made from it by `map`."""

    def __init__(
        self, cluster: Cluster, view: View, order: Order, contents: Contents, placer: Placer, job: str | None
    ) -> None:
        self._cluster = cluster
        self._view = view
        self._order = order
        self._contents = contents
        self._placer = placer
        self._name = job
        self._delivery = contents.open_delivery()
        self._trail = Trail(cluster, view, order, job)
        self._placement: Placement | None = None
        self._settled = False  # an epoch was begun among several ranks, with their process group set up
        self._offset: Offset | None = None  # until an epoch is begun, set or loaded, the trail decides
        self._loaded: Mapping[str, Any] | None = None  # a state from which no iterator has begun yet
        self._upcoming = Cursor(0)  # where the next iterator starts
        self._position: Cursor | Reading = self._upcoming  # what has been handed over
        self._iterator: Reading | None = None
        self._awaited = False  # a newer iterator is made, and has yet to begin
        self._runs: list[Session] = []  # at most one; a list, so that the finalizer sees it
        self._finalizer = weakref.finalize(self, _close_all, self._runs, self._delivery)
        cluster.users.add(self)

    @property
    def position(self) -> Cursor:
        position = self._position
        return position if isinstance(position, Cursor) else position.cursor

    def set_epoch(self, epoch: int) -> None:
        """A position that was loaded is kept if it lies in this epoch. An offset that is in use or was loaded stays."""
        if self._offset is None:
            self._offset = NO_OFFSET
        if self._upcoming.epoch != epoch:
            self._upcoming, self._loaded = Cursor(epoch), None
        self._position = self._upcoming

    def count(self) -> int:
        """The steps of the epoch that is being iterated over, or else of the one that a new iterator would give."""
        return self._run().count((self.position if self._iterating else self._upcoming).epoch)

    def end(self) -> int:
        """The step at which a new iterator would stop: its epoch's length, unless the global batch changed midway."""
        return self._run().end(self._upcoming)

    def step_back(self) -> None:
        """Makes a new iterator start one step sooner."""
        self._position = self._upcoming = self._run().before(self._upcoming)

    def peek(self) -> Batch:
        return self._run().peek(self._upcoming)

    def iterate(self) -> Iterator[Batch]:
        """Nothing moves until its first `next`. Lightning asks for its length while it still holds the last one."""
        self._awaited = True
        return self._batches()

    def _batches(self) -> Iterator[Batch]:
        run, start = self._run(), self._upcoming
        placement, offset = run.placement, run.job.offset
        self._settled = placement.world_size > 1 and group_exists()
        if self._offset is None:
            self._trail.announce(self._order, offset)
        self._position = self._iterator = this = self._trail.begin(self._order, placement, offset, start)
        self._offset, self._upcoming, self._loaded, self._awaited = offset, Cursor(start.epoch + 1), None, False
        provisional = self._placer.provisional(placement)
        with closing(run.epoch(start, this.move)) as batches, ExitStack() as stack:
            stack.callback(self._release, placement, this)
            for batch in batches:
                yield batch
                if provisional and group_exists():
                    provisional = False
                    self._place()
                if self._iterator is not this:
                    raise ConflictError(
                        f"this iterator over epoch {start.epoch} cannot go on: its loader has since been closed, given "
                        "a state, iterated again, or given another rank by init_process_group. To look at a batch, use "
                        "peek(); to read twice, use two loaders"
                    )
                if run.pid != os.getpid():
                    self._run()
        self._position = self._upcoming

    def state(self) -> dict[str, Any]:
        offset = self._offset_for(self._place())
        return checkpoint.dump(self._view, self._runs[0].order if self._runs else self._order, self.position, offset)

    def load(self, state: Mapping[str, Any]) -> None:
        self._place()
        view = view_of(state, self._view)
        cursor, seed, self._offset = checkpoint.load(state, view, self._order)
        if view is not self._view:
            self._view, self._trail = view, Trail(self._cluster, view, self._order, self._name)
            if self._runs:
                self._runs.pop().close()
        if seed is not None:
            self._order = dataclasses.replace(self._order, seed=seed)
            if self._runs and self._runs[0].order.seed != seed:
                self._runs.pop().close()
        self._position = self._upcoming = cursor
        self._loaded, self._iterator = copy.deepcopy(dict(state)), None

    def stats(self) -> Stats:
        return (self._runs[0].meter if self._runs else Meter()).stats()

    def job_name(self) -> str:
        return self._run().job.name

    def close(self) -> None:
        self._iterator = None
        self._finalizer()

    @property
    def _iterating(self) -> bool:
        return self._iterator is not None and not self._awaited

    def _release(self, placement: Placement, iterator: Reading) -> None:
        self._trail.end(placement, iterator)
        if self._iterator is iterator:
            self._iterator = None

    def _place(self) -> Placement:
        """The rank is looked for at each use until it is settled, since a script may set up its group at any time."""
        if self._placement and (self._settled or (self._placement.world_size > 1 and self._iterating)):
            return self._placement
        placement = self._placer.current(self._placement)
        if placement is not self._placement:
            order = dataclasses.replace(self._order, world_size=placement.world_size)
            order.check(self._view)
            if self._loaded:
                checkpoint.load(self._loaded, self._view, order)
            if self._runs and self._runs[0].pid == os.getpid():
                self._runs.pop().close()
            self._placement, self._order, self._iterator = placement, order, None
        return placement

    def _offset_for(self, placement: Placement) -> Offset:
        return self._trail.offset(self._order, placement) if self._offset is None else self._offset

    def _run(self) -> Session:
        if not self._finalizer.alive:
            raise ShardfeedError("the loader is closed; make a new one, whose samples go on from this one's")
        torch_data = sys.modules.get("torch.utils.data")
        if torch_data and torch_data.get_worker_info():
            raise ConflictError(
                "a loader cannot run in a DataLoader's worker, where each copy would give the same batches; "
                "iterate over the loader itself, which already reads ahead in parallel"
            )
        placement = self._place()
        offset = self._offset_for(placement)
        if not self._runs:
            view, order, name = self._view, self._order, self._name
            self._runs.append(
                Session(self._cluster, view, order, offset, placement, name, self._contents, self._delivery)
            )
        run = self._runs[0]
        if run.pid != os.getpid():
            raise ConflictError("this loader was in use before the process forked; make a new one in the child")
        run.move(offset)
        return run


def _close_all(runs: list[Session], delivery: Any) -> None:
    for run in runs:
        run.close()
    delivery.close()
