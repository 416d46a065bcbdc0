"""Which epoch a loader is in, and where its next iterator starts."""

from __future__ import annotations

import dataclasses
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from shardfeed.batch import Batch
from shardfeed.cluster import Cluster
from shardfeed.contents import Contents
from shardfeed.errors import ConflictError, ShardfeedError
from shardfeed.order import checkpoint
from shardfeed.order.settings import Order
from shardfeed.order.steps import Cursor, Steps
from shardfeed.ranks import Placement, place
from shardfeed.run import Run
from shardfeed.stats import Meter, Stats
from shardfeed.views.base import View

# The epoch that this process last began: by view and order settings, then by (rank, world size).
_begun: dict[str, dict[tuple[int, int], int]] = {}
os.register_at_fork(after_in_child=_begun.clear)


class Epochs:
    """The state that a loader shares with those made from it by `map`. `ranks` are the arguments of `place`."""

    def __init__(
        self, cluster: Cluster, view: View, order: Order, contents: Contents, ranks: tuple[Any, ...], job: str | None
    ) -> None:
        self._cluster = cluster
        self._view = view
        self._order = order
        self._contents = contents
        self._ranks = ranks
        self._name = job
        self._delivery = contents.open_delivery()
        self._key = repr((view.fingerprint, order.describe() | {"world_size": None}))
        self._begun_before = dict(_begun.get(self._key, {}))
        self._placement: Placement | None = None
        self._upcoming: Cursor | None = None  # where the next iterator starts
        self._position: Cursor | tuple[Steps, int] | None = None  # what has been handed over
        self._iterator: object = None
        self._awaited = False  # a newer iterator is made, and has yet to begin
        self._runs: list[Run] = []  # at most one; a list, so that the finalizer sees it
        self._finalizer = weakref.finalize(self, _close_all, self._runs, self._delivery)
        cluster.users.add(self)

    @property
    def position(self) -> Cursor:
        position = self._position or self._start()
        return position if isinstance(position, Cursor) else position[0].cursor(position[1])

    def set_epoch(self, epoch: int) -> None:
        """A position that was loaded is kept if it lies in this epoch."""
        if self._upcoming is None or self._upcoming.epoch != epoch:
            self._upcoming = Cursor(epoch)
        self._position = self._upcoming

    def count(self) -> int:
        """The steps of the epoch that is being iterated over, or else of the one that a new iterator would give."""
        return self._run().count((self.position if self._iterator and not self._awaited else self._start()).epoch)

    def end(self) -> int:
        """The step at which a new iterator would stop: its epoch's length, unless the global batch changed midway."""
        return self._run().end(self._start())

    def step_back(self) -> None:
        """Makes a new iterator start one step sooner."""
        self._position = self._upcoming = self._run().before(self._start())

    def peek(self) -> Batch:
        return self._run().peek(self._start())

    def iterate(self) -> Iterator[Batch]:
        """Nothing moves until its first `next`. Lightning asks for its length while it still holds the last one."""
        self._awaited = True
        return self._batches()

    def _batches(self) -> Iterator[Batch]:
        run, start = self._run(), self._start()
        self._iterator = this = object()
        self._awaited = False
        self._position, self._upcoming = start, Cursor(start.epoch + 1)
        placement = self._place()
        _begun.setdefault(self._key, {})[placement.rank, placement.world_size] = start.epoch
        with closing(run.epoch(start, self._moved)) as batches, ExitStack() as stack:
            stack.callback(self._release, this)
            for batch in batches:
                yield batch
                if self._iterator is not this:
                    raise ConflictError(
                        f"this iterator over epoch {start.epoch} cannot go on: its loader has since been closed, given "
                        "a state, or iterated again. To look at a batch, use peek(); to read twice, use two loaders"
                    )
                if run.pid != os.getpid():
                    self._run()
        self._position = self._upcoming

    def state(self) -> dict[str, Any]:
        self._place()
        return checkpoint.dump(self._view, self._runs[0].order if self._runs else self._order, self.position)

    def load(self, state: Mapping[str, Any]) -> None:
        self._place()
        cursor, seed = checkpoint.load(state, self._view, self._order)
        if seed is not None:
            self._order = dataclasses.replace(self._order, seed=seed)
            if self._runs and self._runs[0].order.seed != seed:
                self._runs.pop().close()
        self._position = self._upcoming = cursor
        self._iterator = None

    def stats(self) -> Stats:
        return (self._runs[0].meter if self._runs else Meter()).stats()

    def job_name(self) -> str:
        return self._run().job.name

    def close(self) -> None:
        self._iterator = None
        self._finalizer()

    def _release(self, iterator: object) -> None:
        if self._iterator is iterator:
            self._iterator = None

    def _moved(self, steps: Steps, index: int) -> None:
        self._position = steps, index

    def _place(self) -> Placement:
        """Ranks are resolved at first use, since a script may set up torch.distributed after making its loaders."""
        if self._placement is None:
            placement = place(*self._ranks)
            order = dataclasses.replace(self._order, world_size=placement.world_size)
            order.check(self._view)
            self._placement, self._order = placement, order
        return self._placement

    def _start(self) -> Cursor:
        if self._upcoming is None:
            placement = self._place() if self._begun_before else None
            last = self._begun_before.get((placement.rank, placement.world_size), -1) if placement else -1
            self._upcoming = Cursor(last + 1)
        return self._upcoming

    def _run(self) -> Run:
        if not self._finalizer.alive:
            raise ShardfeedError("the loader is closed; make a new one, which carries on with the next epoch")
        torch_data = sys.modules.get("torch.utils.data")
        if torch_data and torch_data.get_worker_info():
            raise ConflictError(
                "a loader cannot run in a DataLoader's worker, where each copy would give the same batches; "
                "iterate over the loader itself, which already reads ahead in parallel"
            )
        if not self._runs:
            placement = self._place()
            self._runs.append(
                Run(self._cluster, self._view, self._order, placement, self._name, self._contents, self._delivery)
            )
        if self._runs[0].pid != os.getpid():
            raise ConflictError("this loader was in use before the process forked; make a new one in the child")
        return self._runs[0]


def _close_all(runs: list[Run], delivery: Any) -> None:
    for run in runs:
        run.close()
    delivery.close()
