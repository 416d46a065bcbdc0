"""The indexes under one home, which any number of workers may share.

    indexes/v1/sources/KEY.index    one for each path, format and options, replaced when the data changes
    indexes/v1/merged/KEY.index     one for each set of source indexes that a worker has held
    indexes/v1/datasets/KEY.json    which of those a dataset uses
    indexes/v1/claims/              which of all these each running worker uses
    indexes/v1/drafts/, locks/      work in progress

Reading takes no lock. Writing takes the key's, and leaves either a whole index or nothing.
A manifest's modification time is that of its last use.
"""

from __future__ import annotations

import errno
import functools
import hashlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from google.protobuf.json_format import MessageToDict

from shardfeed.errors import AccessError, BusyError, DataError, LimitError, ShardfeedError, UnavailableError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats import format_named
from shardfeed_services.worker.index import stored
from shardfeed_services.worker.index.blobs import map_part
from shardfeed_services.worker.index.claims import Claims
from shardfeed_services.worker.index.columns import Layout
from shardfeed_services.worker.index.files import Inspector, file_of
from shardfeed_services.worker.index.fingerprint import fingerprint
from shardfeed_services.worker.index.inputs import MAX_EXPANSION
from shardfeed_services.worker.index.merge import merge
from shardfeed_services.worker.index.reader import Index
from shardfeed_services.worker.index.stamps import hash_times, stamps
from shardfeed_services.worker.index.stored import SourceIndex, Stored
from shardfeed_services.worker.index.writer import IndexWriter, Report
from shardfeed_services.worker.roots import Roots

UNUSED_SECONDS = 30 * 24 * 3600.0
"""How long an index is kept after its last use."""

_KINDS = ("sources", "merged", "datasets")  # each is made from the one before
# Long enough for another worker to unpack terabytes.
_LOCK_SECONDS = 24 * 3600.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _unheard(done: int, total: int) -> None:
    pass


class Store:
    """Builds, finds and removes indexes."""

    def __init__(self, home: Path, roots: Roots) -> None:
        self.roots = roots
        self._folder = home.resolve() / "indexes" / f"v{stored.VERSION}"
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in (*_KINDS, "claims", "drafts", "locks"):
            (self._folder / name).mkdir(exist_ok=True)
        self._claims = Claims(self._folder / "claims")
        for draft in (self._folder / "drafts").iterdir():
            with suppress(Timeout), self._lock(draft.stem).acquire(timeout=0):  # its writer has died
                self._discard(draft.stem)

    def current(self, source: pb.Source, origin: pb.Origin) -> SourceIndex | None:
        """A source's index, if there is one and no file has changed since."""
        self._touch(key := _source_key(source, origin))
        index = self._load(key)
        return index if index and not index.changed(self.roots) else None

    def stamp(self, source: pb.Source, origin: pb.Origin) -> str:
        """It changes when any file of the source does, and not when the source is scanned."""
        if index := self.current(source, origin):
            return str(index.source.stamp)
        return stamps(source.path, self.roots, self._load(_source_key(source, origin)))[1]

    def scan(self, source: pb.Source, origin: pb.Origin, report: Report = _unheard) -> SourceIndex:
        """A source's current index, from a scan if need be."""
        return self.obtain(source, origin, lambda draft: self._scan(source, origin, draft, report), report)

    def obtain(
        self, source: pb.Source, origin: pb.Origin, build: Callable[[Path], Layout], report: Report = _unheard
    ) -> SourceIndex:
        """A source's current index. If there is none, `build` writes one into the folder that it is given."""
        if index := self.current(source, origin):
            return index
        key = _source_key(source, origin)
        with self._draft(key, source.path, report) as draft:
            if index := self.current(source, origin):
                return index
            own, stamp = stamps(source.path, self.roots, self._load(key))
            layout = {**build(draft), "own": own, "token": secrets.token_hex(8)}
            index = draft_index(layout, draft)
            self.refuse_change(index)
            index.source.stamp = stamp
            times = hash_times("", zip(*index.files.numbers[:2], strict=True))
            layout |= {"source": index.source.SerializeToString(), "times": times}
            return SourceIndex(self._commit(key, layout, draft))

    def merge(self, dataset: pb.Dataset, held: Mapping[int, str]) -> Index:
        """The dataset's index over the sources at these positions, whose own indexes had these tokens."""
        key = _key("merged", [dataset.fingerprint, sorted(held.items())])
        sources = [_source_key(source, dataset.origin) for source in dataset.sources]

        def indexes() -> Iterator[tuple[int, SourceIndex]]:
            for position, token in sorted(held.items()):
                index = self._load(sources[position])
                if index is None or index.token != token:
                    raise UnavailableError(f"the index of {dataset.sources[position].path} was replaced just now")
                yield position, index

        with self._draft(key, dataset.name) as draft:
            self._claims.add([key, *sources, _key("datasets", dataset.id)])
            self._touch(key)
            if (merged := stored.load(self._manifest(key))) is None:
                made_from = {sources[position]: token for position, token in held.items()}
                merged = self._commit(key, {**merge(dataset, indexes(), draft), "made_from": made_from}, draft)
        self._record_uses(dataset, {key, *sources}, merged.layout["times"])
        return Index(dataset, merged)

    def times_held(self, dataset_id: str) -> dict[int, str]:
        """By position, the `times` that a dataset's sources had when they were last merged in this home."""
        return {int(position): each for position, each in self._uses(dataset_id).get("times", {}).items()}

    def refuse_change(self, index: SourceIndex) -> None:
        """Raises if a file is no longer as the index has it."""
        if path := index.changed(self.roots):
            raise _changed(path)

    def whole_hash(self, source: pb.Source, origin: pb.Origin) -> str | None:
        """The hash of all the bytes in the copy that has this source's `times`, if it is kept here."""
        return _read_json(self._hash_file(source, origin)).get("hash")

    def keep_whole_hash(self, source: pb.Source, origin: pb.Origin, find: Callable[[], str]) -> str:
        """That hash, from `find` if need be. It is kept for as long as this home's index of the source."""
        with self._draft(_source_key(source, origin), source.path):
            if not (known := self.whole_hash(source, origin)):
                known, file = find(), self._hash_file(source, origin)
                file.parent.mkdir(exist_ok=True)
                file.write_text(json.dumps({"hash": known}))
        return known

    def delete(self, dataset_id: str) -> None:
        """Removes the indexes that this dataset uses and no other does."""
        record = self._record(dataset_id)
        unused = set(_read_json(record).get("keys", ()))
        for other in record.parent.iterdir():
            if other != record:
                unused.difference_update(_read_json(other).get("keys", ()))
        for key in unused:
            with self._draft(key, dataset_id):
                stored.remove(self._manifest(key))
        record.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Removes what no running worker uses, if its data has changed or gone, or if it has long been unused.

        Deleting a dataset is not enough: a worker may be down at the time, and a local cluster just ends.
        """
        live, ended = self._claims.collect()
        for key in ended:
            self._touch(key)
        for kind in _KINDS:
            for key in {f"{kind}-{path.stem}" for path in (self._folder / kind).iterdir()} - live:
                with suppress(Timeout), self._lock(key).acquire(timeout=0):
                    if self._is_useless(key):
                        stored.remove(self._manifest(key))

    def _is_useless(self, key: str) -> bool:
        try:
            if self._manifest(key).stat().st_mtime < time.time() - UNUSED_SECONDS:
                return True
        except FileNotFoundError:  # its removal was cut short
            return True
        if key.startswith("datasets"):
            return False
        if (found := stored.load(self._manifest(key))) is None:
            return True
        if key.startswith("sources"):
            return SourceIndex(found).outlived()
        made_from = found.layout.get("made_from", {}).items()
        return any((index := self._load(each)) is None or index.token != token for each, token in made_from)

    def _touch(self, key: str) -> None:
        with suppress(OSError):
            os.utime(self._manifest(key))

    def _scan(self, source: pb.Source, origin: pb.Origin, draft: Path, report: Report) -> Layout:
        scanner = format_named(source.format)
        options, max_expansion = _parse(scanner, origin.options.SerializeToString(deterministic=True))
        path = Path(source.path)
        out = IndexWriter(path, self.roots, draft, report, max_expansion)
        before = Inspector(self.roots).look(source.path)
        try:
            scanner.scan(path, options, out)
            scanned, layout = out.finish()
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (*_NO_ROOM, errno.EACCES):
                raise
            if Inspector(self.roots).look(source.path) != before:
                raise _changed(source.path) from error
            if isinstance(error, ShardfeedError) or type(error) is ValueError:
                raise
            raise DataError(f"{path} cannot be read as {source.format}: {type(error).__name__}: {error}") from error
        scanned.format = source.format
        index = draft_index({**layout, "source": scanned.SerializeToString()}, draft)
        try:
            scanned.fingerprint, hashed_whole = fingerprint(index)
        except OSError:
            self.refuse_change(index)
            raise
        return {**layout, "source": scanned.SerializeToString(), "hashed_whole": hashed_whole}

    @contextmanager
    def _draft(self, key: str, subject: str, report: Report = _unheard) -> Iterator[Path]:
        """Holds a key's lock, and gives a place to write that is gone afterwards."""
        lock = self._lock(key)
        deadline = time.monotonic() + _LOCK_SECONDS
        try:
            while not lock.is_locked:
                if time.monotonic() > deadline:
                    raise BusyError(f"another process has held {lock.lock_file} for a day; end it and try again")
                try:
                    lock.acquire(timeout=0.5)
                except Timeout:
                    report(0, 0)
            self._discard(key)
            yield self._folder / "drafts" / key
        except PermissionError as error:
            raise AccessError(f"the worker may not open {error.filename}; check its permissions") from error
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise LimitError(
                f"there is no room in {self._folder} for the index of {subject} ({error.strerror}); "
                "free some, or set SHARDFEED_HOME to a larger disk"
            ) from error
        finally:
            if lock.is_locked:
                self._discard(key)
                lock.release()

    def _discard(self, key: str) -> None:
        draft = self._folder / "drafts" / key
        if draft.exists():
            shutil.rmtree(draft)
        draft.with_suffix(".manifest").unlink(missing_ok=True)

    def _lock(self, key: str) -> FileLock:
        """Keys share 4,096 locks of each kind, so that lock files stay few."""
        return FileLock(self._folder / "locks" / key[: key.find("-") + 4])

    def _manifest(self, key: str) -> Path:
        kind, _, name = key.partition("-")
        return self._folder / kind / f"{name}.{'json' if kind == 'datasets' else 'index'}"

    def _hash_file(self, source: pb.Source, origin: pb.Origin) -> Path:
        folder = stored.folder_of(self._manifest(_source_key(source, origin)))
        return folder / _key("hash", [source.fingerprint, source.times])

    def _load(self, key: str) -> SourceIndex | None:
        found = stored.load(self._manifest(key))
        return SourceIndex(found) if found else None

    def _commit(self, key: str, layout: Layout, draft: Path) -> Stored:
        stored.commit(self._manifest(key), layout, draft)
        if (found := stored.load(self._manifest(key))) is None:
            raise DataError(f"{self._manifest(key)} does not read back as it was written; check its disk")
        return found

    def _record(self, dataset_id: str) -> Path:
        return self._manifest(_key("datasets", dataset_id))

    def _uses(self, dataset_id: str) -> dict[str, Any]:
        return _read_json(self._record(dataset_id))

    def _record_uses(self, dataset: pb.Dataset, keys: set[str], times: dict[str, str]) -> None:
        with self._draft(_key("datasets", dataset.id), dataset.name) as draft:
            known = self._uses(dataset.id)
            uses = {"keys": sorted(keys.union(known.get("keys", ()))), "times": known.get("times", {}) | times}
            draft.with_suffix(".manifest").write_text(json.dumps(uses))
            draft.with_suffix(".manifest").rename(self._record(dataset.id))


def draft_index(layout: Layout, draft: Path) -> SourceIndex:
    """Opens a source's index that has yet to be committed."""
    parts = {path.name: file_of(str(path), path.stat()) for path in (draft.iterdir() if draft.exists() else ())}
    return SourceIndex(Stored(layout, draft, map_part(draft, layout["tables"]), parts))


@functools.lru_cache(16)
def _parse(scanner: Any, encoded: bytes) -> tuple[Any, float]:
    """A format's options, and the one option that all formats take. Thousands of sources share the result."""
    origin = pb.Origin()
    origin.options.ParseFromString(encoded)
    options = MessageToDict(origin.options)
    max_expansion = options.pop("max_expansion", MAX_EXPANSION)
    if not isinstance(max_expansion, int | float) or not max_expansion >= 0:
        raise ValueError(f"max_expansion must be a number that is 0 or more, not {max_expansion!r}")
    return scanner.parse(options), max_expansion


def _key(kind: str, identity: object) -> str:
    return f"{kind}-{hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]}"


def _source_key(source: pb.Source, origin: pb.Origin) -> str:
    return _key("sources", [source.path, source.format, MessageToDict(origin.options)])


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _changed(path: str) -> DataError:
    return DataError(f"{path} changed while it was being scanned; register it again once nothing is writing to it")
