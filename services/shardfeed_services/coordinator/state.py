"""The parts of a coordinator, and the operations that span several of them."""

from __future__ import annotations

from collections.abc import Iterator

from shardfeed.cluster.client import Cluster
from shardfeed.errors import AccessError, ConflictError
from shardfeed.v1.coordinator_pb2 import HeartbeatReply, HeartbeatRequest
from shardfeed.v1.view_pb2 import View
from shardfeed.views.wire import from_proto, references
from shardfeed_services.coordinator.jobs.service import Jobs
from shardfeed_services.coordinator.placement.routing import Routing
from shardfeed_services.coordinator.registration.flights import Flights
from shardfeed_services.coordinator.registration.pieces import PieceRecorder
from shardfeed_services.coordinator.registration.registrar import Registrar
from shardfeed_services.coordinator.store.arrays import Arrays
from shardfeed_services.coordinator.store.clock import Timing, read_clock
from shardfeed_services.coordinator.store.database import Database
from shardfeed_services.coordinator.store.datasets import Datasets
from shardfeed_services.coordinator.store.naming import list_some
from shardfeed_services.coordinator.store.splits import Splits
from shardfeed_services.coordinator.store.workers import Workers
from shardfeed_services.runtime.settings import CoordinatorSettings


class State:
    """What gRPC and REST both act on. `cluster` reads samples as any client does, through this coordinator."""

    def __init__(self, db: Database, cluster: Cluster, settings: CoordinatorSettings, timing: Timing) -> None:
        self.db = db
        self.cluster = cluster
        self.workers = Workers(db, timing)
        self.datasets = Datasets(db, timing)
        self.arrays = Arrays(db)
        self.splits = Splits(db, self.datasets, settings.split_ledger)
        self.routing = Routing(db, self.datasets, self.workers)
        self.flights = Flights(Registrar(db, self.datasets, self.workers, cluster.connection, timing).register)
        self.pieces = PieceRecorder(db, self.datasets, self.workers, cluster.connection, timing)
        self.jobs = Jobs(db, lambda: cluster)
        self._timing = timing
        self._read_only = settings.read_only
        self._awake = 0.0

    def tick(self) -> None:
        """Keeps the clock running. It goes back only if Redis has lost its data."""
        last = self._awake
        now = read_clock(self.db).awake
        if now < last:
            self.datasets.begin_recovery()
        self._awake = now

    def heartbeat(self, beat: HeartbeatRequest) -> HeartbeatReply:
        """Renews a worker's lease, and tells it how its datasets differ from the record."""
        self.tick()
        if beat.roster.members:
            self.workers.restore(beat.roster)
        for dataset in beat.restored:
            self.datasets.restore(dataset)
        recorded, held = dict.fromkeys(self.datasets.ids()), {it.dataset for it in beat.holdings}
        deleted, lost = self.datasets.unrecorded(sorted(held.difference(recorded)))
        if lost and self._awake < self._timing.lease:  # later than that, every live worker has reported
            self.datasets.begin_recovery()
        self.workers.renew(beat, [it for it in beat.holdings if it.dataset in recorded])
        wanted = [] if beat.leaving else [it for it in recorded if it not in held]
        needs_peers = wanted or beat.needs_peers
        peers = [it.address for it in self.workers.all() if it.up and it.id != beat.id] if needs_peers else []
        roster = self.workers.roster_since(beat.revision)
        return HeartbeatReply(prepare=wanted, peers=peers, deleted=deleted, unknown=lost, roster=roster)

    def check_lasting(self, action: str) -> None:
        """Refuses a change that must outlast the cluster, if none will."""
        if self._read_only:
            raise AccessError(
                f"cannot {action}, since {self._read_only} is read-only; set SHARDFEED_HOME to a writable copy"
            )

    def save_view(self, name: str, view: View, derived: bool = False) -> None:
        """Stores a view, once it is known to be sound."""
        self.check_lasting(f"save the view {name!r}")
        from_proto(view, self.datasets.get, self.arrays.read)
        self.datasets.save_view(name, view, derived)

    def delete_dataset(self, name: str, force: bool) -> None:
        """Deletes all versions of a dataset. Unless forced, it must have no users."""
        doomed = {dataset.id for dataset in self.datasets.versions(name)}
        if not force and (users := list(self._users(doomed))):
            raise ConflictError(
                f"the dataset {name!r} is used by {list_some(users)}; delete those first, or add ?force=true"
            )
        places = [self.datasets.place(it) for it in doomed]
        self.datasets.delete(name)
        for place in places:
            self.splits.forget(place)

    def sweep(self) -> None:
        """Drops what has long been of no use: arrays, superseded versions and replaced workers."""
        self.arrays.sweep(self._arrays_in_use, self._timing.idle_array)
        superseded = self.datasets.superseded(self._timing.superseded_version)
        self.datasets.retire(it for it in superseded if not any(self._users({it})))
        for worker_id in self.workers.replaced(self._timing.replaced_worker):
            self.workers.forget(worker_id, self.datasets.ids())

    def _users(self, dataset_ids: set[str]) -> Iterator[str]:
        for name, view in self.datasets.views().items():
            if references(view)[0] & dataset_ids:
                yield f"the saved view {name!r}"
        if dataset_ids.intersection(self.jobs.datasets_in_use()):
            yield "a job (see /v1/jobs)"

    def _arrays_in_use(self) -> set[str]:
        return set(self.jobs.arrays_in_use()).union(*(references(it)[1] for it in self.datasets.views().values()))
