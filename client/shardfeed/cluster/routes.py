"""Chooses the worker for each row. It affects where rows come from, never which rows or their values."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.cluster.connection import Connection, is_loopback
from shardfeed.errors import NotFoundError, ShardfeedError, UnavailableError
from shardfeed.v1 import coordinator_pb2, coordinator_pb2_grpc, dataset_pb2

_REFRESH_SECONDS = 2.0
_URGENT_REFRESH_SECONDS = 0.1
_FIRST_REST_SECONDS = 0.05
_LONGEST_REST_SECONDS = 30.0


@dataclass
class Peer:
    """What this client has learnt about one worker."""

    address: str
    shares_memory: bool | None = None  # None until it has been offered a slot
    failed_at: float = 0.0
    rest_until: float = 0.0
    makers: tuple[Mapping[str, str], float] | None = None  # those of its last reply that had any, and when it came

    @property
    def near(self) -> bool:
        """It is known to write into our slots, or likely to."""
        return is_loopback(self.address.rpartition(":")[0]) if self.shares_memory is None else self.shares_memory

    def rest(self, wasted_seconds: float) -> None:
        """Others are preferred for a while, long enough that trying it again wastes a small share of the time."""
        self.failed_at = time.monotonic()
        self.rest_until = self.failed_at + min(_FIRST_REST_SECONDS + 10 * wasted_seconds, _LONGEST_REST_SECONDS)


class Peers(dict[str, Peer]):
    """Peers by the address that they advertise."""

    def __missing__(self, address: str) -> Peer:
        return self.setdefault(address, Peer(address))


class RouteTable:
    """Who can read each shard of one dataset. It is refreshed in the background, so it outlasts the coordinator."""

    def __init__(
        self, connection: Connection, peers: Peers, dataset: dataset_pb2.Dataset, rank: int, ranks: int
    ) -> None:
        self.dataset = dataset
        self._connection = connection
        self._peers = peers
        self._request = coordinator_pb2.RoutesRequest(dataset=dataset.id, rank=rank)
        self._starts = np.array([shard.start for shard in dataset.shards], np.int64)
        self._routes: coordinator_pb2.Routes | None = None
        self._asked_at = 0.0
        self._refresher: threading.Thread | None = None
        self._ranks = ranks
        self._turns = itertools.count()
        self._deleted: NotFoundError | None = None
        # The distinct lists of readers, each shard's position among them, and the workers that can read every shard.
        self._state: tuple[list[list[Peer]], Ints, list[Peer]] = ([], self._starts, [])

    def refresh(self, timeout: float, urgent: bool = False) -> None:
        """Waits for the routes only the first time."""
        if self._routes is None:
            self._load(timeout)
        elif time.monotonic() - self._asked_at > (_URGENT_REFRESH_SECONDS if urgent else _REFRESH_SECONDS) and not (
            self._refresher and self._refresher.is_alive()
        ):
            self._asked_at = time.monotonic()
            self._refresher = threading.Thread(target=self._reload, name="shardfeed-routes", daemon=True)
            self._refresher.start()
        if urgent and self._deleted:
            raise NotFoundError(*self._deleted.args)

    def readers(self, ids: Ints) -> tuple[list[list[Peer]], Ints]:
        """Lists of workers, best first, and for each id the position of the list that can read it."""
        lists, of_shard, _ = self._state
        if len(lists) == 1:
            return lists, np.zeros(len(ids), np.int64)
        return lists, of_shard[self._shards(ids)]

    def complete(self) -> list[Peer]:
        """The workers that can read every shard."""
        return self._state[2]

    def usual(self) -> list[Peer]:
        """The workers that may be asked while none fails. A drained one is not among them if it can be spared."""
        lists, _, complete = self._state
        return [*complete, *(readers[0] for readers in lists if readers)]

    @property
    def conflict(self) -> str:
        """Why a live worker does not serve a file that it has, or nothing."""
        return self._routes.conflict if self._routes else ""

    def take_turn(self, workers: list[Peer]) -> Peer:
        """The next of this rank's share of `workers`. Each that serves it must map its slots, so the share is small."""
        share = workers[self._request.rank % len(workers) :: self._ranks]
        return share[next(self._turns) % len(share)]

    def describe(self, sample: int) -> str:
        """Names the shard that holds a sample, and its files."""
        number = int(self._shards(np.array([sample]))[0])
        shard = self.dataset.shards[number]
        ends = np.cumsum([source.count for source in self.dataset.sources])
        first, last = np.searchsorted(ends, [shard.start, shard.end - 1], "right")
        paths = [source.path for source in self.dataset.sources[first : last + 1]]
        files = ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")
        return f"shard {number} of dataset {self.dataset.name!r} (samples {shard.start} to {shard.end - 1}, in {files})"

    def _shards(self, ids: Ints) -> Ints:
        return np.searchsorted(self._starts, ids, "right") - 1

    def _reload(self) -> None:
        with suppress(ShardfeedError, ValueError):  # gRPC raises ValueError once the channel is closed
            try:
                self._load(0)
            except NotFoundError as error:
                self._deleted = error

    def _load(self, timeout: float) -> None:
        routes = self._connection.call(coordinator_pb2_grpc.CoordinatorStub, "GetRoutes", self._request, timeout)
        self._asked_at, self._deleted = time.monotonic(), None
        if routes == self._routes:
            return
        peers = [self._peers[worker.address] for worker in routes.workers]
        old_lists, old_of_shard, _ = self._state
        lists: dict[tuple[str, ...], tuple[int, list[Peer]]] = {}
        of_shard = []
        for number, route in enumerate(routes.shards):
            readers = [peers[worker] for worker in route.workers]
            if old_lists and not readers:  # a coordinator that has just come back may not have heard from them yet
                readers = old_lists[old_of_shard[number]]
            key = tuple(peer.address for peer in readers)
            of_shard.append(lists.setdefault(key, (len(lists), readers))[0])
        complete = [peer for peer, worker in zip(peers, routes.workers, strict=True) if worker.complete]
        self._state = [readers for _, readers in lists.values()], np.array(of_shard, np.int64), complete
        self._routes = routes


def pick_near(tables: Sequence[RouteTable]) -> Peer | None:
    """The next in turn of the workers on this host that can read everything.

    Workers on one host share its page cache, so nothing is gained by splitting a batch among them by shard.
    """
    now = time.monotonic()
    able = [peer for peer in _complete(tables) if peer.near and peer.rest_until <= now]
    return tables[0].take_turn(able) if able else None


def _complete(tables: Sequence[RouteTable]) -> list[Peer]:
    return [peer for peer in tables[0].complete() if all(peer in table.complete() for table in tables[1:])]


def route(
    tables: Sequence[RouteTable], ids: Sequence[Ints], since: float, ruled_out: Callable[[Peer], bool] | None = None
) -> list[tuple[Peer | None, Ints, bool]]:
    """Each chosen worker, the rows that it is to read, and whether another could read them all instead.

    A row has one id for each table, and one worker reads them all. Workers that have failed `since` the read began
    come last and in turn, so that a dead one, which fails fast and rests little, hides none that has recovered.
    Rows whose workers are all `ruled_out` get None.
    """
    lists, kinds = tables[0].readers(ids[0])
    for table, more in zip(tables[1:], ids[1:], strict=True):
        others, other_kinds = table.readers(more)
        pairs, kinds = np.unique(kinds * len(others) + other_kinds, return_inverse=True)
        lists = [
            [peer for peer in (*lists[a], *tables[0].complete()) if peer in others[b] or peer in table.complete()]
            for a, b in (divmod(int(pair), len(others)) for pair in pairs)
        ]
    now = time.monotonic()
    chosen: dict[str, tuple[int, Peer | None]] = {}
    spare: dict[str, bool] = {}
    choices = np.zeros(len(lists), np.int64)
    for kind in np.flatnonzero(np.bincount(kinds)) if len(lists) > 1 else [0]:
        readers = lists[kind]
        if not readers:
            row = int(np.argmax(kinds == kind))
            shards = " with ".join(table.describe(int(each[row])) for table, each in zip(tables, ids, strict=True))
            raise UnavailableError(f"no live worker can read {shards}")
        if ruled_out:  # a shard's list names only its first few readers
            readers = [reader for reader in (*readers, *_complete(tables)) if not ruled_out(reader)]
        peer = min(
            readers, key=lambda reader: (max(reader.failed_at, since), max(reader.rest_until, now)), default=None
        )
        address = peer.address if peer else ""
        choices[kind] = chosen.setdefault(address, (len(chosen), peer))[0]
        spare[address] = spare.get(address, True) and any(reader is not peer for reader in readers)
    of_row = choices[kinds]
    return [(peer, np.flatnonzero(of_row == number), spare[address]) for address, (number, peer) in chosen.items()]
