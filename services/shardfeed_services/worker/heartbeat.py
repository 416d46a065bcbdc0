"""Keeps a worker's lease at the coordinator, and does what each reply asks."""

from __future__ import annotations

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from shardfeed.cluster.client import Cluster
from shardfeed.errors import ShardfeedError
from shardfeed.v1.coordinator_pb2 import HeartbeatReply, HeartbeatRequest, Roster, WorkerStats
from shardfeed_services.runtime.settings import WorkerSettings
from shardfeed_services.worker.catalog.service import Catalog

log = logging.getLogger(__name__)

_BEAT_SECONDS = 1.0
_EAGER_SECONDS = 0.05
_QUIET_SECONDS = 5.0  # services start in any order, so a short absence is not worth a line
# Between two preparations of one dataset. Within these bounds, they take no more than a tenth of the time.
_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 5.0, 600.0
_PREPARING_AT_ONCE = 4
_SWEEP_SECONDS = 6 * 3600.0


class Heartbeat:
    """`forget` is told of each dataset that was deleted."""

    def __init__(
        self,
        settings: WorkerSettings,
        address: str,
        cluster: Cluster,
        catalog: Catalog,
        stats: Callable[[], WorkerStats],
        forget: Callable[[str], None],
    ) -> None:
        self.known = False
        """The coordinator has answered at least once."""
        self._identity = HeartbeatRequest(
            id=settings.name,
            address=address,
            roots=[str(root.resolve()) for root in settings.roots],
            storage=settings.storage,
            instance=secrets.token_hex(8),
        )
        self._cluster = cluster
        self._catalog = catalog
        self._stats = stats
        self._forget = forget
        self._roster = Roster()
        self._lost_roster: Roster | None = None
        self._unknown: Sequence[str] = ()
        self._deleted: deque[str] = deque()
        self._settled = False  # it holds all that the coordinator knows of
        self._preparing: set[str] = set()
        self._retry_at: dict[str, float] = {}
        self._wake = threading.Event()
        self._leaving = False
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)

    def start(self) -> None:
        self._thread.start()
        threading.Thread(target=self._look, name="look", daemon=True).start()
        threading.Thread(target=self._tidy, name="tidy", daemon=True).start()

    def leave(self) -> None:
        """Tells the coordinator to send no one here any more."""
        self._leaving = True
        self._wake.set()
        self._thread.join(3)

    def _look(self) -> None:
        """It has a thread of its own, so that a mount which hangs stops no heartbeat."""
        while not self._leaving:
            time.sleep(_BEAT_SECONDS)
            for retry in self._catalog.retries().values():
                retry.look()

    def _tidy(self) -> None:
        """Sweeps only once every dataset is held, or the index of an old version might go before it is asked for."""
        sweep_at = time.monotonic()
        while not self._leaving:
            time.sleep(_BEAT_SECONDS)
            try:
                while self._deleted:
                    self._catalog.remove_indexes(self._deleted.popleft())
                if self._settled and time.monotonic() >= sweep_at:
                    sweep_at = time.monotonic() + _SWEEP_SECONDS
                    self._catalog.sweep()
            except OSError as error:
                log.warning("Unused indexes cannot be removed: %s", error)

    def _run(self) -> None:
        heard, complaint = time.monotonic(), ""
        while not self._leaving:
            self._wake.clear()
            try:
                unsettled = {name: it for name, it in self._catalog.retries().items() if it.needs_peers}
                reply = self._beat(needs_peers=bool(unsettled))
                self._obey(reply, [name for name, it in unsettled.items() if it.is_due(reply.peers)])
                heard, complaint, self.known = time.monotonic(), "", True
            except Exception as error:
                if time.monotonic() - heard > _QUIET_SECONDS and complaint != type(error).__name__:
                    complaint = type(error).__name__
                    log.warning("No heartbeat gets through; reads go on meanwhile: %s", error)
            self._wake.wait(_BEAT_SECONDS if self.known or complaint else _EAGER_SECONDS)
        with suppress(ShardfeedError):
            self._beat()

    def _beat(self, needs_peers: bool = False) -> HeartbeatReply:
        holdings = self._catalog.holdings()
        restored = [self._catalog.dataset(each.dataset) for each in holdings if each.dataset in self._unknown]
        request = HeartbeatRequest(
            holdings=holdings,
            stats=self._stats(),
            leaving=self._leaving,
            needs_peers=needs_peers,
            revision=self._roster.revision,
            restored=restored,
            roster=self._lost_roster,
        )
        request.MergeFrom(self._identity)
        reply: HeartbeatReply = self._cluster.call("Heartbeat", request)
        return reply

    def _obey(self, reply: HeartbeatReply, again: list[str]) -> None:
        self._lost_roster = None
        if reply.HasField("roster"):
            if self._roster.era not in ("", reply.roster.era):
                self._lost_roster = self._roster
                self._wake.set()
            self._roster = reply.roster
        if reply.unknown and not self._unknown:
            self._wake.set()
        self._unknown = reply.unknown
        for dataset in reply.deleted:
            self._catalog.forget(dataset)
            self._forget(dataset)
            self._deleted.append(dataset)
        self._settled = not (reply.prepare or reply.unknown)
        for dataset in [*reply.prepare, *again]:
            due = dataset not in self._preparing and time.monotonic() >= self._retry_at.get(dataset, 0)
            if due and len(self._preparing) < _PREPARING_AT_ONCE:
                self._preparing.add(dataset)
                threading.Thread(target=self._prepare, args=(dataset, reply.peers), name="prepare", daemon=True).start()

    def _prepare(self, dataset: str, peers: Sequence[str]) -> None:
        began = time.monotonic()
        try:
            self._catalog.prepare(self._cluster.dataset(dataset), peers)
        except Exception as error:
            log.warning("Dataset %s cannot be prepared here: %s", dataset, error)
        finally:
            now = time.monotonic()
            self._retry_at[dataset] = now + min(max(10 * (now - began), _LEAST_REST_SECONDS), _MOST_REST_SECONDS)
            self._preparing.discard(dataset)
            self._wake.set()
