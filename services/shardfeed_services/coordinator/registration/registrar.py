"""Turns an origin into a recorded dataset that workers are ready to serve."""

from __future__ import annotations

import posixpath
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from shardfeed.cluster.connection import Connection
from shardfeed.errors import BusyError, ConflictError, DataError, LimitError, UnavailableError
from shardfeed.v1.catalog_pb2 import Holding
from shardfeed.v1.dataset_pb2 import Dataset, Origin, Progress, Source
from shardfeed_services.coordinator.placement.routing import readable_shards
from shardfeed_services.coordinator.registration.scans import prepare, refuse_conflicts, scan
from shardfeed_services.coordinator.registration.sharding import cut_shards
from shardfeed_services.coordinator.registration.survey import POLL_SECONDS, WORK_SECONDS, Report, Survey, survey
from shardfeed_services.coordinator.store.clock import Timing
from shardfeed_services.coordinator.store.database import Database, claim
from shardfeed_services.coordinator.store.datasets import Datasets
from shardfeed_services.coordinator.store.naming import Named, Place, choose_name, list_some
from shardfeed_services.coordinator.store.workers import Workers
from shardfeed_services.merging import dataset_fingerprint, merge_fields

# A worker refuses to list more than this, but several that have different files may come to more.
MAX_SOURCES = 200_000
# A source that kills whichever worker scans it must not take them all in turn.
_ATTEMPTS = 2


class Registrar:
    """Makes versions. Coordinators register one name one after another, and the later finds the work done."""

    def __init__(
        self, db: Database, datasets: Datasets, workers: Workers, connection: Connection, timing: Timing
    ) -> None:
        self._db = db
        self._datasets = datasets
        self._workers = workers
        self._connection = connection
        self._timing = timing

    def register(self, origin: Origin, asked: str, report: Report) -> Dataset:
        """The version that the workers see now, recorded if it is new. `asked` is its name, or empty."""
        deadline, failures = time.monotonic() + WORK_SECONDS, 0
        while time.monotonic() < deadline:
            if self._datasets.recovering():
                self._wait(report, "Waiting for the workers to report")
                continue
            found = survey(origin, self._workers, self._connection, self._timing, report)
            if self._datasets.recovering():  # so the list of workers may have been short
                continue
            if len(found.copies) > MAX_SOURCES:
                raise LimitError(
                    f"{list_some(list(origin.paths))} matches {len(found.copies):,} sources, "
                    f"but the limit is {MAX_SOURCES:,}; register it in parts"
                )
            place = Place.of(origin, found.paths)
            name, before = choose_name(asked, place, self._datasets.entry)
            try:
                if dataset := self._unchanged(self._latest(before, place), found):
                    return dataset
                with claim(self._db, lock := f"shardfeed:registering:{name}") as ours:
                    if ours and self._datasets.entry(name) == before:
                        dataset = self._add_version(origin, name, before, place, found, report)
                if dataset:
                    return dataset
            except BusyError:
                raise  # no worker was lost, and the caller tries again
            except UnavailableError as error:
                self._db.ping()  # if it is Redis that is away, the caller tries again
                if (failures := failures + 1) == _ATTEMPTS:
                    raise DataError(
                        f"workers were lost {failures} times while indexing {list_some(place.resolved)} ({error}); "
                        "see their logs and memory limits, then register again"
                    ) from None
                continue
            while self._db.exists(lock) and time.monotonic() < deadline:
                self._wait(report, f"Waiting for another registration of {name}")
        raise LimitError(f"registering {list_some(list(origin.paths))} took more than {WORK_SECONDS / 3600:g} hours")

    @staticmethod
    def _wait(report: Report, activity: str) -> None:
        report(Progress(activity=activity))
        time.sleep(POLL_SECONDS)

    def _latest(self, before: Named | None, place: Place) -> Dataset | None:
        """The latest version, if it was read in the same way."""
        same = before and before.place and before.place.reading == place.reading
        return self._datasets.get(before.dataset) if same and before and before.dataset else None

    def _unchanged(self, latest: Dataset | None, found: Survey) -> Dataset | None:
        """The latest version, if the workers know without a scan that it is still what they see."""
        if not (latest and len(_unscanned(latest, found)) == len(found.copies) and _covers(latest, found)):
            return None
        listed = _positions(found)
        held = self._workers.holdings(latest.id, found.workers.values())
        behind = [name for name in listed if name not in held or list(held[name].sources) != listed[name]]
        behind += [
            name for it in latest.sources for name, copy in found.copies[it.path].items() if copy.stamp != it.stamp
        ]
        self._prepare_again(latest, found, set(behind))
        return latest

    def _prepare_again(self, dataset: Dataset, found: Survey, names: Collection[str]) -> None:
        if names:
            change = self._db.pipeline()
            peers = sorted(_positions(found), key=names.__contains__)
            self._note(change, found, refuse_conflicts(prepare(dataset, found, names, peers, self._connection)))
            change.execute()

    def _add_version(
        self, origin: Origin, name: str, before: Named | None, place: Place, found: Survey, report: Report
    ) -> Dataset | None:
        """Scans, prepares and records, unless the content is that of the latest. None if the name changed hands."""
        latest = self._latest(before, place)
        sources, scanners = scan(origin, found, _unscanned(latest, found) if latest else {}, self._connection, report)
        if self._datasets.entry(name) != before:
            return None
        _refuse_doubles(origin, sources, found)
        report(Progress(activity="Preparing the workers"))
        holders = list(_positions(found))
        if latest and list(latest.sources) == sources and _covers(latest, found):
            self._prepare_again(latest, found, holders)
            return latest
        dataset = Dataset(
            name=name,
            version=self._datasets.get(before.dataset).version + 1 if before and before.dataset else 1,
            origin=origin,
            sources=sources,
            count=sum(source.count for source in sources),
            fields=merge_fields(sources, origin.paths),
            fingerprint=dataset_fingerprint(sources),
            shards=cut_shards(sources, [frozenset(copies) for copies in found.copies.values()]),
        )
        dataset.id = self._datasets.new_id(dataset)
        with self._datasets.pending(dataset.id):
            try:
                peers = list(dict.fromkeys(scanners + holders))
                holdings = refuse_conflicts(prepare(dataset, found, holders, peers, self._connection))
                held = {position for holding in holdings.values() for position in holding.sources}
                if lost := [it.path for position, it in enumerate(sources) if it.count and position not in held]:
                    raise DataError(f"{list_some(lost)} changed while it was being registered; register it again")
                succeeded = latest if latest and self._succeeds(dataset, latest, found) else None

                def also(change: Database) -> None:
                    self._note(change, found, holdings)
                    if succeeded:
                        self._datasets.move_views(change, succeeded.id, dataset.id)

                if self._datasets.commit(dataset, place, before, also):
                    return dataset
            finally:
                with suppress(UnavailableError):
                    self._datasets.abandon_unless_recorded(dataset.id)
        return None

    def _succeeds(self, dataset: Dataset, latest: Dataset, found: Survey) -> bool:
        """Whether a new version takes over the saved views of the last, as it takes its checkpoints.

        That is when the fingerprint is the same and no worker knows the bytes to differ. It saves the views of large
        files that were touched before anyone had read them in full.
        """
        if dataset.fingerprint != latest.fingerprint:
            return False
        holders = list(_positions(found))
        holdings = prepare(latest, found, holders, holders, self._connection, registering=False)
        return not any(it.differs for it in holdings.values())

    def _note(self, change: Database, found: Survey, holdings: dict[str, Holding]) -> None:
        self._workers.note_holdings(change, ((found.workers[name], holding) for name, holding in holdings.items()))


def _unscanned(latest: Dataset, found: Survey) -> dict[str, Source]:
    """By path, the sources of the latest version that need no scan, since some worker has a current index of them."""
    return {
        it.path: it
        for it in latest.sources
        if any((copy.format, copy.stamp) == (it.format, it.stamp) for copy in found.copies.get(it.path, {}).values())
    }


def _covers(dataset: Dataset, found: Survey) -> bool:
    """Whether a version has the sources that were found, and each of its shards lies whole on some worker."""
    if [it.path for it in dataset.sources] != list(found.copies):
        return False
    return len(frozenset[int]().union(*readable_shards(dataset, list(_positions(found).values())))) == len(
        dataset.shards
    )


def _positions(found: Survey) -> dict[str, list[int]]:
    """The sources that each worker listed, for those that listed any."""
    listed = defaultdict(list)
    for position, copies in enumerate(found.copies.values()):
        for name in copies:
            listed[name].append(position)
    return dict(listed)


def _refuse_doubles(origin: Origin, sources: list[Source], found: Survey) -> None:
    """A relative path meets one file twice where workers keep their copies of it under different roots."""
    if all(map(posixpath.isabs, origin.paths)):
        return
    seen: dict[tuple[str, str], str] = {}
    for source in sources:
        other = seen.setdefault((posixpath.basename(source.path), source.fingerprint), source.path)
        if source.count and found.copies[other].keys().isdisjoint(found.copies[source.path]):
            raise ConflictError(
                f"{other} and {source.path} are copies of one source on different workers, and would count twice; "
                "mount the data at the same path on every worker, or register one of them by its absolute path"
            )
