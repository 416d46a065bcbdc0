"""Takes a loader through its epochs, with a session that fits its rank, its seed and its position."""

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
from shardfeed.device.delivery import Delivery
from shardfeed.errors import ConflictError, ShardfeedError
from shardfeed.job.ranks import Placement
from shardfeed.job.stats import Meter, Stats
from shardfeed.loader.options import BatchRecipe
from shardfeed.loader.position import IteratorProgress, Position
from shardfeed.loader.rank_watch import Placer, group_exists
from shardfeed.loader.resumption import Predecessors
from shardfeed.loader.session import Session
from shardfeed.order import checkpoint
from shardfeed.order.offset import Offset
from shardfeed.order.options import Order
from shardfeed.views.balancing import view_of
from shardfeed.views.base import View


class Traversal:
    """A loader shares it with those made from it by `map`."""

    def __init__(
        self, cluster: Cluster, view: View, order: Order, recipe: BatchRecipe, placer: Placer, job: str | None
    ) -> None:
        self._cluster = cluster
        self._view = view
        self._order = order
        self._recipe = recipe
        self._placer = placer
        self._name = job
        self._delivery = recipe.open_delivery()
        self._predecessors = Predecessors(cluster, view, order, job)
        self._placement: Placement | None = None
        self._settled = False  # an epoch was begun among several ranks, with their process group set up
        self.position = Position()
        self._iterator: IteratorProgress | None = None
        self._awaited = False  # a newer iterator is made, and has yet to begin
        self._sessions: list[Session] = []  # at most one; a list, so that the finalizer sees it
        self._finalizer = weakref.finalize(self, _close_all, self._sessions, self._delivery)
        cluster.users.add(self)

    def count(self) -> int:
        """The steps of the epoch that is being iterated over, or else of the one that a new iterator would give."""
        return self._session().count((self.position.cursor if self._iterating else self.position.upcoming).epoch)

    def end(self) -> int:
        """The step at which a new iterator would stop: its epoch's length, unless the global batch changed midway."""
        return self._session().end(self.position.upcoming)

    def step_back(self) -> None:
        """Makes a new iterator start one step sooner."""
        self.position.move_to(self._session().before(self.position.upcoming))

    def peek(self) -> Batch:
        return self._session().peek(self.position.upcoming)

    def iterate(self) -> Iterator[Batch]:
        """Nothing moves until its first `next`. Lightning asks for its length while it still holds the last one."""
        self._awaited = True
        return self._batches()

    def _batches(self) -> Iterator[Batch]:
        session, start = self._session(), self.position.upcoming
        placement, offset = session.placement, session.job.offset
        self._settled = placement.world_size > 1 and group_exists()
        if self.position.offset is None:
            self._predecessors.announce(self._order, offset)
        self._iterator = this = self._predecessors.begin(self._order, placement, offset, start)
        self.position.follow(this)
        self._awaited = False
        provisional = self._placer.provisional(placement)
        with closing(session.epoch(start)) as batches, ExitStack() as stack:
            stack.callback(self._release, placement, this)
            for batch, receipt in batches:
                this.last = receipt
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
                if session.pid != os.getpid():
                    self._session()
        self.position.move_to(self.position.upcoming)

    def state(self) -> dict[str, Any]:
        offset = self._offset_for(self._place())
        order = self._sessions[0].order if self._sessions else self._order
        return checkpoint.dump(self._view, order, self.position.cursor, offset)

    def load(self, state: Mapping[str, Any]) -> None:
        self._place()
        view = view_of(state, self._view)
        cursor, seed, offset = checkpoint.load(state, view, self._order)
        if view is not self._view:
            self._view, self._predecessors = view, Predecessors(self._cluster, view, self._order, self._name)
            if self._sessions:
                self._sessions.pop().close()
        if seed is not None:
            self._order = dataclasses.replace(self._order, seed=seed)
            if self._sessions and self._sessions[0].order.seed != seed:
                self._sessions.pop().close()
        self.position.load(copy.deepcopy(dict(state)), cursor, offset)
        self._iterator = None

    def stats(self) -> Stats:
        return (self._sessions[0].meter if self._sessions else Meter()).stats()

    def seed(self) -> int:
        """The job's, once a batch has been read."""
        return (self._sessions[0].order if self._sessions else self._order).seed or 0

    def job_name(self) -> str:
        return self._session().job.name

    def close(self) -> None:
        self._iterator = None
        self._finalizer()

    @property
    def _iterating(self) -> bool:
        return self._iterator is not None and not self._awaited

    def _release(self, placement: Placement, iterator: IteratorProgress) -> None:
        self._predecessors.end(placement, iterator)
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
            if self.position.loaded:
                checkpoint.load(self.position.loaded, self._view, order)
            if self._sessions and self._sessions[0].pid == os.getpid():
                self._sessions.pop().close()
            self._placement, self._order, self._iterator = placement, order, None
        return placement

    def _offset_for(self, placement: Placement) -> Offset:
        offset = self.position.offset
        return self._predecessors.offset(self._order, placement) if offset is None else offset

    def _session(self) -> Session:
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
        if not self._sessions:
            view, order, name = self._view, self._order, self._name
            self._sessions.append(
                Session(self._cluster, view, order, offset, placement, name, self._recipe, self._delivery)
            )
        session = self._sessions[0]
        if session.pid != os.getpid():
            raise ConflictError("this loader was in use before the process forked; make a new one in the child")
        session.move(offset)
        return session


def _close_all(sessions: list[Session], delivery: Delivery) -> None:
    for session in sessions:
        session.close()
    delivery.close()
