"""The record of datasets, their versions and saved views."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager

from google.protobuf.message import Message

from shardfeed.errors import ConflictError, NotFoundError, UnavailableError
from shardfeed.v1.dataset_pb2 import Dataset
from shardfeed.v1.view_pb2 import View
from shardfeed.views.wire import references
from shardfeed_services.coordinator.store.clock import Timing, read_clock
from shardfeed_services.coordinator.store.database import Database, claim
from shardfeed_services.coordinator.store.naming import Named, Place, check_name
from shardfeed_services.coordinator.store.workers import holdings_key, revise

_NAMES = "shardfeed:names"  # name -> Entry
_MESSAGES = "shardfeed:datasets"  # id -> Dataset
_PLACES = "shardfeed:places"  # id -> Place
_ORDER = "shardfeed:registered"  # ids, scored by the time of registration
_DELETED = "shardfeed:deleted"  # ids, so that a worker that was away does not bring one back
_RECOVERING = "shardfeed:recovering"


def assignment_key(dataset_id: str) -> str:
    """Holds a dataset's last assignment."""
    return f"shardfeed:assignment:{dataset_id}"


def _pending_key(dataset_id: str) -> str:
    return f"shardfeed:pending:{dataset_id}"


class Datasets:
    """An id is a hash of the whole message, so what is cached under it stays right whatever befalls Redis."""

    def __init__(self, db: Database, timing: Timing) -> None:
        self._db = db
        self._timing = timing
        self._message = functools.lru_cache(256)(self._read_message)

    def get(self, dataset_id: str) -> Dataset:
        """One version. The message is shared: do not change it."""
        if self._db.hexists(_MESSAGES, dataset_id):
            return self._message(dataset_id)
        if self._db.sismember(_DELETED, dataset_id):
            raise NotFoundError(f"the dataset with id {dataset_id} has been deleted; register it again")
        if self.recovering() or read_clock(self._db).awake < self._timing.recovery:
            raise UnavailableError(f"the dataset with id {dataset_id!r} is not known yet, but a worker may report it")
        raise NotFoundError(f"there is no dataset with id {dataset_id!r}; register it again")

    def place(self, dataset_id: str) -> Place:
        """Where a version lies."""
        self.get(dataset_id)
        return Place.model_validate_json(self._read(_PLACES, dataset_id))

    def ids(self) -> list[str]:
        """Of every version of every dataset, the newest first."""
        return [it.decode() for it in self._db.zrevrange(_ORDER, 0, -1)]

    def entries(self) -> dict[str, Named]:
        """Every dataset and saved view, in order of name."""
        return {name.decode(): Named.model_validate_json(it) for name, it in sorted(self._db.hgetall(_NAMES).items())}

    def latest(self) -> dict[str, str]:
        """The id of each dataset's latest version, in order of name."""
        return {name: entry.dataset for name, entry in self.entries().items() if entry.dataset}

    def entry(self, name: str) -> Named | None:
        """What a name stands for, if anything."""
        stored = self._db.hget(_NAMES, name)
        return Named.model_validate_json(stored) if stored else None

    def lookup(self, name: str) -> View:
        """The view that a name stands for."""
        if entry := self.entry(name):
            return _view(entry)
        if self.recovering():
            raise UnavailableError(f"the dataset {name!r} is not known yet, but a worker may report it")
        known = ", ".join(map(repr, list(self.entries())[:10])) or "none yet"
        raise NotFoundError(f"there is no dataset or saved view named {name!r} (known: {known}); register it first")

    def views(self) -> dict[str, View]:
        """The saved views, in order of name."""
        return {name: _view(entry) for name, entry in self.entries().items() if entry.dataset is None}

    def save_view(self, name: str, view: View, derived: bool = False) -> None:
        """Stores a view. Every rank may save the same one, and one that is `derived` may replace another such."""
        check_name(name)
        entry = _entry_of(view, derived)

        def attempt(change: Database) -> None:
            found = self.entry(name)
            if found is None or (derived and found.derived):
                change.multi()
                change.hset(_NAMES, name, entry.model_dump_json())
            elif found.view != entry.view:
                owner = found.describe() if found.place else "another saved view"
                raise ConflictError(
                    f"the name {name!r} belongs to {owner}; choose another name, or delete that one first"
                )

        self._db.transaction(attempt, _NAMES)

    def new_id(self, dataset: Dataset) -> str:
        """The id for a message that has none yet."""
        content = dataset.SerializeToString(deterministic=True)
        while self._db.sismember(_DELETED, dataset_id := hashlib.sha256(content).hexdigest()[:24]):
            content = dataset_id.encode()
        return dataset_id

    def pending(self, dataset_id: str) -> AbstractContextManager[bool]:
        """Within the block, workers may hold this id although it is not recorded."""
        return claim(self._db, _pending_key(dataset_id))

    def abandon_unless_recorded(self, dataset_id: str) -> None:
        """Has the workers drop what they prepared for a registration that failed."""
        if not self._db.hexists(_MESSAGES, dataset_id):
            self._db.sadd(_DELETED, dataset_id)

    def commit(self, dataset: Dataset, place: Place, before: Named | None, also: Callable[[Database], None]) -> bool:
        """Makes this the latest version, along with `also`. False if its name no longer stands for `before`."""

        def attempt(change: Database) -> bool:
            if self.entry(dataset.name) != before:
                return False
            self._write(change, dataset, place, latest=True)
            also(change)
            return True

        return bool(self._db.transaction(attempt, _NAMES, value_from_callable=True))

    def move_views(self, change: Database, old_id: str, new_id: str) -> None:
        """Adds to a transaction that the saved views of one version read another, which has the same samples."""
        for name, entry in self.entries().items():
            if entry.dataset is None and old_id in references(view := _view(entry))[0]:
                _replace_dataset(view, old_id, new_id)
                change.hset(_NAMES, name, _entry_of(view, entry.derived).model_dump_json())

    def restore(self, dataset: Dataset) -> None:
        """Records again a version that a worker holds. It gets its name back unless something newer has it."""
        if not dataset.id:
            raise ValueError("a restored dataset needs its id")
        place = Place.of(dataset.origin, dataset.origin.paths)

        def attempt(change: Database) -> None:
            if self._db.hexists(_MESSAGES, dataset.id) or self._db.sismember(_DELETED, dataset.id):
                return
            found = self.entry(dataset.name)
            latest = found is None
            if found and found.dataset and found.place and found.place.same_paths(place):
                latest = self.get(found.dataset).version < dataset.version
            self._write(change, dataset, place, latest)

        self._db.transaction(attempt, _NAMES, _MESSAGES, _DELETED)

    def unrecorded(self, dataset_ids: Sequence[str]) -> tuple[list[str], list[str]]:
        """Of ids that were not on record a moment ago, the deleted ones, and the ones that Redis has lost."""
        deleted, lost = [], []
        for it in dataset_ids:
            asked = self._db.pipeline().sismember(_DELETED, it).exists(_pending_key(it)).hexists(_MESSAGES, it)
            is_deleted, is_pending, is_recorded = asked.execute()
            if is_deleted:
                deleted.append(it)
            elif not is_pending and not is_recorded:
                lost.append(it)
        return deleted, lost

    def begin_recovery(self) -> None:
        """Notes that Redis has lost its data: for a moment, what it lacks may just not have been reported again."""
        self._db.set(_RECOVERING, 1, px=max(1, round(1000 * self._timing.recovery)), nx=True)

    def recovering(self) -> bool:
        """Whether that moment still lasts."""
        return bool(self._db.exists(_RECOVERING))

    def versions(self, name: str) -> list[Dataset]:
        """All versions of the dataset with this name, the newest first."""
        return [dataset for it in self.ids() if (dataset := self._message(it)).name == name]

    def superseded(self, seconds: float) -> set[str]:
        """The ids of the versions that a newer one replaced more than `seconds` ago."""
        older = self._db.zrangebyscore(_ORDER, "-inf", read_clock(self._db).wall - seconds)
        versions = [self._message(it.decode()) for it in older]
        newest = {it.name: it.version for it in sorted(versions, key=lambda it: it.version)}
        return {it.id for it in versions if it.version < newest[it.name]}.difference(self.latest().values())

    def retire(self, dataset_ids: Iterable[str]) -> None:
        """Removes versions that are not the latest."""
        change = self._db.pipeline()
        self._erase(change, dataset_ids)
        change.execute()

    def delete(self, name: str) -> None:
        """Removes a saved view, or every version of a dataset. Workers hear of it at their next heartbeat."""

        def attempt(change: Database) -> None:
            doomed = [dataset.id for dataset in self.versions(name)]
            change.multi()
            self._erase(change.hdel(_NAMES, name), doomed)

        self._db.transaction(attempt, _NAMES, _MESSAGES)

    @staticmethod
    def _erase(change: Database, dataset_ids: Iterable[str]) -> None:
        for it in dataset_ids:
            change.hdel(_MESSAGES, it).hdel(_PLACES, it).zrem(_ORDER, it).sadd(_DELETED, it)
            revise(change).delete(holdings_key(it), assignment_key(it))

    def _write(self, change: Database, dataset: Dataset, place: Place, latest: bool) -> None:
        registered = read_clock(self._db).wall
        change.multi()
        change.hset(_MESSAGES, dataset.id, dataset.SerializeToString())
        change.hset(_PLACES, dataset.id, place.model_dump_json())
        revise(change).zadd(_ORDER, {dataset.id: registered})
        if latest:
            change.hset(_NAMES, dataset.name, Named(dataset=dataset.id, place=place).model_dump_json())

    def _read_message(self, dataset_id: str) -> Dataset:
        return Dataset.FromString(self._read(_MESSAGES, dataset_id))

    def _read(self, key: str, dataset_id: str) -> bytes:
        stored: bytes | None = self._db.hget(key, dataset_id)
        if stored is None:
            raise UnavailableError(f"the dataset with id {dataset_id} vanished while it was being read; try again")
        return stored


def _replace_dataset(message: Message, old_id: str, new_id: str) -> None:
    if isinstance(message, View) and message.dataset == old_id:
        message.dataset = new_id
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in [value] if isinstance(value, Message) else value:
                _replace_dataset(inner, old_id, new_id)


def _entry_of(view: View, derived: bool) -> Named:
    return Named(view=view.SerializeToString(deterministic=True).hex(), derived=derived)


def _view(entry: Named) -> View:
    return View(dataset=entry.dataset) if entry.dataset else View.FromString(bytes.fromhex(entry.view or ""))
