"""The indexes under one home.

    indexes/v2/sources/HASH         an index, named by its content
    indexes/v2/copies/PLACE/HASH    the records of the copies that were seen at one path, with one format and options
    indexes/v2/pieces/NAME          a source that lies in no file, with its values
    indexes/v2/merged/HASH          the indexes that a worker holds of a dataset, joined
    indexes/v2/holds/               which of them each dataset needs
    indexes/v2/drafts/, locks/      work in progress

Nothing is replaced: changed data, another copy or another scanner adds entries beside those that are in use.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from shardfeed.errors import AccessError, BusyError
from shardfeed.schema.pieces import PIECE_FORMATS
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.catalog import scanning
from shardfeed_services.worker.catalog.fingerprint import WHOLE_BYTES
from shardfeed_services.worker.catalog.holds import Holds
from shardfeed_services.worker.catalog.migration import migrate
from shardfeed_services.worker.catalog.pieces import Pieces
from shardfeed_services.worker.formats import scanner_version
from shardfeed_services.worker.index.blobs import Blob
from shardfeed_services.worker.index.columns import Manifest, Tables
from shardfeed_services.worker.index.entries import Entries, Entry
from shardfeed_services.worker.index.files import FilesWriter
from shardfeed_services.worker.index.merge import merge
from shardfeed_services.worker.index.source_index import Copy, SourceIndex
from shardfeed_services.worker.index.writer import Report
from shardfeed_services.worker.storage.base import File
from shardfeed_services.worker.storage.files import DIGEST_BYTES, digest_of, storage_of
from shardfeed_services.worker.storage.probe import Inspector
from shardfeed_services.worker.storage.roots import Roots


def _unheard(done: int, total: int) -> None:
    pass


class IndexStore:
    """Builds and finds indexes. Safe for threads, and for any number of workers on one home."""

    def __init__(self, home: Path, roots: Roots) -> None:
        self.roots = roots
        self._home = home
        self.entries = Entries(home)
        self.pieces = Pieces(self.entries, roots)
        self.holds = Holds(self.entries.folder / "holds")
        self._digests: dict[File, bytes | None] = {}  # of large files, lately compared

    def copies(self, source: pb.Source, origin: pb.Origin) -> Iterator[Copy]:
        """All that has been seen at a source's place, the most recently used first."""
        return map(Copy, filter(None, map(self.entries.load, self.entries.keys(_shelf(source, origin)))))

    def open(self, copy: Copy) -> SourceIndex | None:
        """A copy's index, unless that is lost."""
        if (entry := self.entries.load(copy.manifest["index"])) is None:
            return None
        self.entries.touch(copy.entry.key)
        return SourceIndex(entry, copy)

    def current(self, source: pb.Source, origin: pb.Origin) -> SourceIndex | None:
        """What a scan would give now, if that is stored."""
        code = scanner_version(source.format)
        fitting = (
            it for it in self.copies(source, origin) if it.manifest["code"] == code and not it.changed(self.roots)
        )
        return next(filter(None, map(self.open, fitting)), None)

    def registered(self, source: pb.Source, origin: pb.Origin) -> SourceIndex | None:
        """The index of a source as it was registered, if that is stored and these files still hold its samples."""
        stale, sound = [], None
        for copy in self.copies(source, origin):
            if copy.holds(source):
                if copy.changed(self.roots, arrivals=False):
                    stale.append(copy)
                elif index := self.open(sound := copy):
                    return index
        for copy in stale:
            if copy.digests is not None:
                with self.turn("scan", source, origin) as drafts:
                    renewed = self.renew(copy, source, origin, drafts)
                if renewed and (index := self.open(sound := renewed)):
                    return index
        if sound and sound.changed(self.roots, files=False):
            # The index is lost, and files have come since. A scan of only those in the record makes it again.
            with self.turn("scan", source, origin) as drafts:
                draft = scanning.scan(source, origin, self.roots, drafts, _unheard, only=sound)
                if draft.copy.manifest["fingerprint"] == source.fingerprint:
                    entry = self.entries.commit("sources", draft.entry.manifest, draft.entry.folder)
                    return self._record(draft.copy, entry, _shelf(source, origin), "", sound.manifest["stamps"])
        return None

    def scan(self, source: pb.Source, origin: pb.Origin, report: Report = _unheard) -> SourceIndex:
        """A source's current index, from a scan if need be."""
        if index := self.current(source, origin):
            return index
        with self.turn("scan", source, origin, lambda: report(0, 0)) as drafts:
            if index := self.current(source, origin):
                return index
            draft = scanning.scan(source, origin, self.roots, drafts, report)
            entry = self.entries.commit("sources", draft.entry.manifest, draft.entry.folder)
            found, code = draft.copy, scanner_version(source.format)
            # The fingerprint cannot tell a large source from an edit of it. The digests of an earlier copy can.
            for earlier in () if found.manifest["hashed_whole"] else self.copies(source, origin):
                if (earlier.manifest["index"], earlier.manifest["code"]) == (entry.key, code):
                    renewed = self.renew(earlier, source, origin, drafts, report)
                    if renewed and not renewed.changed(self.roots):
                        return SourceIndex(entry, renewed)
            whole = found.manifest["hashed_whole"]
            stamp = found.manifest["fingerprint"] if whole else _hash([entry.key, _version(found)])
            return self._record(found, entry, _shelf(source, origin), code, [stamp, _times(found)])

    def migrated(self, source: pb.Source, origin: pb.Origin) -> SourceIndex | None:
        """The index with which version 1 registered a source, if it is in this home and fits the files."""
        with self.turn("scan", source, origin) as drafts:
            if (draft := migrate(self._home, source, origin, self.roots, drafts)) is None:
                return None
            entry = self.entries.commit("sources", draft.entry.manifest, draft.entry.folder)
            stamps = [_hash([entry.key, _version(draft.copy)]), _times(draft.copy)]
            return self._record(draft.copy, entry, _shelf(source, origin), "", stamps)

    def renew(
        self, earlier: Copy, source: pb.Source, origin: pb.Origin, drafts: Path, report: Report = _unheard
    ) -> Copy | None:
        """Records the files that are here now as a copy, if each has the version or the digest of `earlier`'s."""
        tables = Tables(drafts / "renewed")
        files, inspector, done = FilesWriter(tables), Inspector(self.roots), 0

        def progress(size: int) -> None:
            nonlocal done
            report(done := done + size, earlier.size)

        try:
            if any(file.size >= 0 and inspector.look(path).size != file.size for path, file in earlier.walk()):
                return None  # before anything is read
            for number, (path, file) in enumerate(earlier.walk()):
                now = inspector.look(path) if file.size >= 0 else file
                if now != file and (
                    earlier.digests is None or self._digest(now, progress) != earlier.digests[number].tobytes()
                ):
                    return None
                files.add(earlier.base, path, now)
        except AccessError:
            return None
        manifest = earlier.manifest | {"files": files.finish(), "tables": tables.blob.finish()}
        manifest["version"] = _version(Copy(Entry.of_draft(manifest, tables.folder)))
        manifest["digests"] = _carry(earlier, "digests", tables.folder)
        return Copy(self.entries.commit(_shelf(source, origin), manifest, tables.folder))

    def keep(self, draft: Copy, source: pb.Source, origin: pb.Origin) -> Copy:
        """Stores a record as it is."""
        return Copy(self.entries.commit(_shelf(source, origin), draft.manifest, draft.entry.folder))

    def amend(self, copy: Copy, drafts: Path, **changes: object) -> Copy:
        """Records more that has been learnt of a copy."""
        parts = {name: _carry(copy, name, drafts / "copy") for name in ("tables", "digests") if name not in changes}
        shelf = copy.entry.key.rpartition("/")[0]
        return Copy(self.entries.commit(shelf, copy.manifest | parts | changes, drafts / "copy"))

    def merge(self, dataset: pb.Dataset, held: Mapping[int, Manifest]) -> Entry:
        """The dataset's index over the sources at these positions, each given by `summary`. The dataset holds it."""
        sources = [(position, it["index"], it["version"]) for position, it in held.items()]
        # The same sources can make other fields, as when a partition's folder is registered and then its parent.
        name = _hash([dataset.fingerprint, sources, [MessageToDict(field) for field in dataset.fields]])
        needed = {it["index"] for it in held.values()}

        def indexes() -> Iterator[tuple[int, SourceIndex]]:
            for position, summary in held.items():
                source = dataset.sources[position]
                if source.format in PIECE_FORMATS:
                    index = self.pieces.open(source.stamp)
                else:
                    entry = self.entries.load(summary["copy"])
                    index = self.open(Copy(entry)) if entry else None
                if index is None:
                    raise BusyError(f"the index of {source.path} was removed just now")
                yield position, index

        with self.entries.turn(f"merge-{name}", dataset.name) as drafts:
            self.holds.take(dataset.id, {f"merged/{name}", *needed})
            return self.entries.load(f"merged/{name}") or self.entries.commit(
                "merged",
                {**merge(dataset, indexes(), drafts / "merged"), "from": sorted(needed)},
                drafts / "merged",
                name,
            )

    def turn(
        self, kind: str, source: pb.Source, origin: pb.Origin, waiting: Callable[[], None] = lambda: None
    ) -> AbstractContextManager[Path]:
        """`Entries.turn`, for some kind of work on a source."""
        return self.entries.turn(f"{kind}-{_shelf(source, origin).rpartition('/')[2]}", source.path, waiting)

    def _record(self, draft: Copy, index: Entry, shelf: str, code: str, stamps: list[str]) -> SourceIndex:
        digests = take_digests(draft, draft.entry.folder) if draft.size <= WHOLE_BYTES else None
        manifest = draft.manifest | {"index": index.key, "code": code, "version": _version(draft), "stamps": stamps}
        manifest |= {"digests": digests, "whole": None, "scanned": True}
        return SourceIndex(index, Copy(self.entries.commit(shelf, manifest, draft.entry.folder)))

    def _digest(self, file: File, progress: Callable[[int], None]) -> bytes | None:
        if file.size <= WHOLE_BYTES:
            return digest_of(file, progress) if file.size >= 0 else None
        if file not in self._digests:
            self._digests[file] = digest_of(file, progress)
        return self._digests[file]


def summary(index: SourceIndex) -> Manifest:
    """What `IndexStore.merge` needs to know of a source. Unlike the index, it holds no descriptor."""
    copy = index.copy
    return {
        "copy": copy.entry.key,
        "index": index.entry.key,
        "version": copy.manifest["version"],
        "at": index.entry.folder,
    }


def take_digests(copy: Copy, draft: Path, progress: Callable[[int], None] = lambda _: None) -> bytes | str:
    """Reads all of a copy's files, and writes a part with their digests. One that has changed gets zeros."""
    blob = Blob(draft, "digests")
    for _, file in copy.walk():
        try:
            digest = digest_of(file, progress) if file.size >= 0 else None
        except (FileNotFoundError, PermissionError):
            digest = None
        blob.write(digest or bytes(DIGEST_BYTES))
    return blob.finish()


def _carry(copy: Copy, name: str, draft: Path) -> bytes | str | None:
    """Puts a record's tables or digests into the draft of another."""
    if (data := copy.digests if name == "digests" else copy.entry.tables) is None:
        return None
    blob = Blob(draft, name)
    blob.write(data.reshape(-1).data)
    return blob.finish()


def _version(copy: Copy) -> str:
    """A hash of which files these are, and of their versions."""
    tables = hashlib.sha256(copy.entry.tables.data).hexdigest()
    return _hash([copy.path, copy.manifest["files"], tables])


def _times(copy: Copy) -> str:
    """The name by which version 1 of Redis's state knows a source's files."""
    digest, storage = hashlib.sha256(), storage_of(copy.path)
    for size, version in zip(copy.files.sizes, copy.files.versions, strict=True):
        digest.update(b" %d %d" % (size, storage.modified_ns(version) if size >= 0 else int.from_bytes(version)))
    return digest.hexdigest()[:32]


def _shelf(source: pb.Source, origin: pb.Origin) -> str:
    return f"copies/{_hash([source.path, source.format, MessageToDict(origin.options)])}"


def _hash(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
