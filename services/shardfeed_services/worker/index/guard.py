"""Decides, while a dataset is read, whether each of its files still holds what was indexed."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from typing import NamedTuple

from shardfeed.errors import AccessError, BusyError, DataError, UnavailableError
from shardfeed_services.worker.storage.base import LINK, File
from shardfeed_services.worker.storage.files import digest_of, look, real_path, storage_of, unreadable
from shardfeed_services.worker.storage.roots import Roots

# A request compares a file up to this size itself. A larger one gets a thread, and requests come back for it.
_QUICK_BYTES = 64 << 20
_WAIT_SECONDS = 2.0


class Uncompared(DataError):
    """Files may hold what was registered, but there is nothing to compare them with."""


class OwnPart(NamedTuple):
    """A file of the store. Its version is not recorded, so it is compared with its digest before its first use."""

    key: str
    folder: Path
    name: str
    size: int
    digest: bytes

    @property
    def file(self) -> File:
        return File(os.path.join(self.folder, self.name), self.size)


class FileGuard:
    """Safe for threads. Files go by their numbers in one merged index.

    `digest` gives the hash that a user's file had, if that is known. `damaged` is told of a part that is not sound.
    """

    def __init__(
        self,
        roots: Roots,
        parts: Mapping[int, OwnPart],
        digest: Callable[[int], bytes | None],
        damaged: Callable[[OwnPart | None], None],
    ) -> None:
        self.known = {number: part.file for number, part in parts.items()}
        """The parts, and the user's files that have been found to hold the same in another version than recorded."""
        self._roots = roots
        self._parts = parts
        self._digest = digest
        self._damaged = damaged
        self._lock = threading.Lock()
        self._comparisons: dict[int, tuple[File, Future[bytes | None]]] = {}

    def check(self, number: int, file: File) -> File:
        """The file as it is now, given a version in which it was sound. Raises unless it holds the same."""
        part = self._parts.get(number)
        try:
            now = self._look(file.path)
            if now == file or now == self.known.get(number):
                return now
            cause = f"has {max(now.size, 0):,} bytes, where it had {file.size:,}," if now.size != file.size else None
            cause = cause or self._difference(number, file, now, part)
        except OSError as error:
            if not (part and isinstance(error, FileNotFoundError | NotADirectoryError)):
                raise unreadable(file.path, error) from None
            cause = "has gone"
        if not cause:
            self.known[number] = now
            return now
        if part:
            self._damaged(part)
            raise UnavailableError(f"the index in {part.folder} is damaged or lost, and is being made again")
        raise DataError(f"{file.path} {cause} since it was registered; register it again to read it as it is now")

    def check_tables(self, file: File) -> None:
        """Raises unless the file in which the merged index itself lies is as it was when it was checked."""
        try:
            if look(file.path, follow=True) == file:
                return
        except (FileNotFoundError, NotADirectoryError):
            pass
        self._damaged(None)
        raise UnavailableError(f"the index in {file.path} has changed or gone, and is being opened again")

    def confine(self, files: Mapping[int, File]) -> None:
        """Raises if a link has taken the place of a file's folder, and leads out of the roots."""
        for folder in {file.path.rpartition("/")[0] for number, file in files.items() if number not in self._parts}:
            if (now := real_path(folder or "/")) != folder:
                for file in files.values():
                    if file.path.rpartition("/")[0] == folder:
                        self._resolve(os.path.join(now, os.path.basename(file.path)), file.path)

    def _look(self, path: str) -> File:
        file = look(path)
        return look(self._resolve(path, path), follow=True) if file.size == LINK else file

    def _resolve(self, path: str, name: str) -> str:
        try:
            return self._roots.resolve(path)
        except AccessError:
            raise DataError(
                f"{name} has been moved out of the worker's roots since it was registered; move it back, "
                "or start the worker with another --root"
            ) from None

    def _difference(self, number: int, file: File, now: File, part: OwnPart | None) -> str | None:
        """What has happened to a file of the same size, unless it holds the same."""
        change = None if part else storage_of(file.path).change(file, now)
        # As after chmod or a new hard link, which is no reason to stop for as long as it takes to read a large file.
        only_attributes = change == "attributes"
        if only_attributes and now.size > _QUICK_BYTES:
            return None
        if (wanted := part.digest if part else self._digest(number)) is None:
            if only_attributes:
                return None
            raise Uncompared(
                f"{file.path} has been touched or replaced since it was registered, too soon for its content to be "
                "compared; register it again"
            )
        if self._digest_now(number, now) == wanted:
            return None
        return "was replaced" if change == "replaced" else "was written to"

    def _digest_now(self, number: int, now: File) -> bytes:
        if now.size <= _QUICK_BYTES:
            found = digest_of(now)
        else:
            result = self._comparison(number, now)
            if not wait([result], _WAIT_SECONDS).done:
                raise BusyError(f"{now.path} is being read in full, to see that it holds what was indexed")
            if result.exception():
                self._comparisons.pop(number, None)
            found = result.result()
        if found is None:
            raise BusyError(f"{now.path} is being written to")
        return found

    def _comparison(self, number: int, now: File) -> Future[bytes | None]:
        def compare(result: Future[bytes | None]) -> None:
            try:
                result.set_result(digest_of(now))
            except Exception as error:
                result.set_exception(error)

        with self._lock:
            begun = self._comparisons.get(number)
            if begun is None or begun[0] != now:
                begun = self._comparisons[number] = (now, Future())
                threading.Thread(target=compare, args=[begun[1]], name="compare", daemon=True).start()
            return begun[1]
