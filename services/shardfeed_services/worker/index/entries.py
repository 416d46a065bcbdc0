"""What is kept under a home: entries that never change, are checksummed, and refer to each other by key alone.

An entry is a manifest, and a folder for its large parts if it has any. It exists once its manifest does. Reading and
removing take no lock. Whoever finds an entry gone or damaged makes it again.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgpack
from filelock import FileLock, Timeout

from shardfeed.arrays import Array
from shardfeed.errors import AccessError, BusyError, LimitError
from shardfeed_services.worker.index.blobs import Part, map_part
from shardfeed_services.worker.index.columns import Manifest
from shardfeed_services.worker.storage.base import File
from shardfeed_services.worker.storage.files import digest_of, look

VERSION = 2
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_MAGIC = b"SHARDFEED INDEX" + bytes([VERSION])
_HEAD_BYTES = len(_MAGIC) + hashlib.sha256().digest_size
_READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
# Long enough for another worker to unpack terabytes.
_LOCK_SECONDS = 24 * 3600.0


@dataclass(frozen=True)
class Entry:
    """An entry that has been opened, or a draft of one, which has no key. Its manifest and tables are sound."""

    key: str
    manifest: Manifest
    folder: Path
    tables: Array
    tables_file: File | None = None
    """The tables as they were when they were checked, unless they lie in the manifest."""

    @classmethod
    def of_draft(cls, manifest: Manifest, folder: Path) -> Entry:
        return cls("", manifest, folder, map_part(folder, manifest["tables"]))

    def size(self, part: Part) -> int:
        return len(part) if isinstance(part, bytes) else (self.folder / part).stat().st_size

    def checked(self, name: str) -> File | None:
        """A part's file, if it holds what was written. This reads all of it."""
        with suppress(FileNotFoundError):
            file = look(str(self.folder / name), follow=True)
            if [file.size, digest_of(file)] == self.manifest["parts"][name]:
                return file
        return None


def encode(manifest: Manifest) -> bytes:
    """A manifest's bytes."""
    body: bytes = msgpack.packb(manifest)
    return _MAGIC + hashlib.sha256(body).digest() + body


def decode(data: bytes) -> Manifest | None:
    """The inverse of `encode`; None for a manifest that is damaged or of another version."""
    body = data[_HEAD_BYTES:]
    if data[:_HEAD_BYTES] != _MAGIC + hashlib.sha256(body).digest():
        return None
    manifest: Manifest = msgpack.unpackb(body)
    return manifest


class Entries:
    """Any number of workers may share a home. If it is read-only, new entries go to a temporary folder.

    A key is a relative path: a shelf, and a name on it.
    """

    def __init__(self, home: Path) -> None:
        self.folder = home.resolve() / "indexes" / f"v{VERSION}"
        """Where new entries go."""
        self._layers = [self.folder]
        self._condemned: set[Path] = set()
        try:
            self._make_folder()
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            if error.errno not in _READ_ONLY:
                raise
            self.folder = Path(tempfile.mkdtemp(prefix="shardfeed-indexes-"))
            self._layers.insert(0, self.folder)
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        for draft in self.folder.glob("drafts/*"):
            with suppress(Timeout), self._lock(draft.name).acquire(timeout=0):  # its writer has died
                shutil.rmtree(draft, ignore_errors=True)

    def keys(self, shelf: str) -> list[str]:
        """The entries on a shelf, the most recently used first."""
        times: dict[str, int] = {}
        for layer in reversed(self._layers):
            with suppress(FileNotFoundError), os.scandir(f"{layer}/{shelf}") as listing:
                for each in listing:
                    if each.name.endswith(".index"):
                        with suppress(FileNotFoundError):
                            times[f"{shelf}/{each.name.removesuffix('.index')}"] = each.stat().st_mtime_ns
        return sorted(times, key=times.__getitem__, reverse=True)

    def load(self, key: str) -> Entry | None:
        """Opens an entry, or gives None if there is no sound one. Parts other than the tables are not read."""
        return next(filter(None, (self._load(layer, key) for layer in self._layers)), None)

    def commit(self, shelf: str, manifest: Manifest, draft: Path, name: str | None = None) -> Entry:
        """Stores `manifest` and the parts in `draft`, under `name` or else a hash of them all.

        Parts reach the disk before the manifest names them. A manifest torn by a power cut fails its checksum.
        """
        parts = {}
        for path in sorted(draft.glob("*")):
            with path.open("rb") as stream:
                os.fsync(stream.fileno())
            file = look(str(path))
            parts[path.name] = [file.size, digest_of(file)]
        data = encode(manifest := {**manifest, "parts": parts})
        key = f"{shelf}/{name or data[len(_MAGIC) :][:16].hex()}"
        manifest_path, folder = _paths(self.folder, key)
        (folder if parts else folder.parent).mkdir(parents=True, exist_ok=True)
        for part in parts:
            (draft / part).replace(folder / part)
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.with_suffix(".manifest").write_bytes(data)
        draft.with_suffix(".manifest").replace(manifest_path)
        if (entry := self._load(self.folder, key)) is None:
            raise BusyError(f"{manifest_path} was removed or damaged as it was written; if this lasts, check its disk")
        return entry

    def touch(self, key: str) -> None:
        """Notes a use."""
        with suppress(OSError):
            os.utime(_paths(self.folder, key)[0])

    def idle_seconds(self, key: str) -> float:
        """The time since an entry was last used."""
        with suppress(FileNotFoundError):
            return time.time() - _paths(self.folder, key)[0].stat().st_mtime
        return 0.0

    def remove(self, key: str) -> None:
        """Removes an entry, if it is there. What is mapped of it stays readable."""
        manifest_path, folder = _paths(self.folder, key)
        manifest_path.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)

    def condemn(self, key: str, folder: Path) -> None:
        """Sees to it that the entry whose parts in `folder` are damaged is never opened again."""
        if folder.is_relative_to(self.folder):
            self.remove(key)
        else:
            self._condemned.add(folder)

    @contextmanager
    def turn(self, work: str, subject: str, waiting: Callable[[], None] = lambda: None) -> Iterator[Path]:
        """Keeps others from doing the same `work`, a kind and a hash, and gives a folder for drafts.

        `waiting` is called twice a second until it is this caller's turn, and may raise.
        """
        lock, drafts = self._lock(work), self.folder / "drafts" / work
        deadline = time.monotonic() + _LOCK_SECONDS
        try:
            self._make_folder()
            while not lock.is_locked:
                if time.monotonic() > deadline:
                    raise BusyError(f"another process has held {lock.lock_file} for a day; end it and try again")
                try:
                    lock.acquire(timeout=0.5)
                except Timeout:
                    waiting()
            shutil.rmtree(drafts, ignore_errors=True)
            yield drafts
        except PermissionError as error:
            raise AccessError(f"the worker may not open {error.filename}; check its permissions") from error
        except OSError as error:
            if error.errno == errno.ENOENT and str(error.filename).startswith(str(self.folder)):
                raise BusyError(
                    f"{error.filename} was removed while the index of {subject} was being written"
                ) from error
            if error.errno not in NO_ROOM:
                raise
            raise LimitError(
                f"there is no room in {self.folder} for the index of {subject} ({error.strerror}); "
                "free some, or set SHARDFEED_HOME to a larger disk"
            ) from error
        finally:
            if lock.is_locked:
                shutil.rmtree(drafts, ignore_errors=True)
                lock.release()

    def _make_folder(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _lock(self, work: str) -> FileLock:
        """Each kind of work has 4,096 locks, so that lock files stay few."""
        return FileLock(self.folder / "locks" / work[: work.find("-") + 4])

    def _load(self, layer: Path, key: str) -> Entry | None:
        manifest_path, folder = _paths(layer, key)
        with suppress(FileNotFoundError):
            if folder in self._condemned or (manifest := decode(manifest_path.read_bytes())) is None:
                return None
            if any((folder / name).stat().st_size != size for name, (size, _) in manifest["parts"].items()):
                return None
            tables = manifest["tables"]
            entry = Entry(key, manifest, folder, map_part(folder, tables))
            if isinstance(tables, bytes):
                return entry
            if file := entry.checked(tables):
                return Entry(key, manifest, folder, entry.tables, file)
        return None


def _paths(layer: Path, key: str) -> tuple[Path, Path]:
    """An entry's manifest, and the folder of its parts."""
    return layer / f"{key}.index", layer / f"{key}.parts"
