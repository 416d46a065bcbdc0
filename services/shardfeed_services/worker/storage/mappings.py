"""The data files that this worker has mapped, and whether reads of them are reaching the disk."""

from __future__ import annotations

import mmap
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError, UnavailableError
from shardfeed_services.runtime.resources import memory_limit
from shardfeed_services.worker.storage.base import File, Handle
from shardfeed_services.worker.storage.files import open_file, storage_of, unreadable
from shardfeed_services.worker.storage.sigbus import Mapping

_MAX_MAPPINGS = 16384  # a quarter of what Linux allows a process
_IDLE_SECONDS = 600.0
_COLD_SECONDS = 1.0
_EXTENT_BYTES = 512 << 10
_TURN_SECONDS = 0.25
_PAGE = mmap.PAGESIZE
_WILL_NEED = mmap.MADV_WILLNEED
_INTS = numba.types.Array(numba.int64, 1, "A", readonly=True)

_madvise = numba.types.ExternalFunction("madvise", numba.int32(numba.intp, numba.intp, numba.int32))


class Mappings:
    """Safe for threads. When it is full it keeps what it has, since a shuffle would defeat eviction by recency."""

    def __init__(self) -> None:
        self._mapped: dict[File, Mapping] = {}
        self._used: set[File] = set()
        self._swept_at = time.monotonic()
        self._room = min(_MAX_MAPPINGS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)  # each holds a descriptor
        self._fitting_bytes = memory_limit() // 2
        self._announced: set[int] = set()
        self._turn = threading.Lock()
        self._disk_reads = 0
        self._cold_until = 0.0

    def get(self, file: File) -> Mapping | None:
        """The file's bytes, or None if it cannot be mapped or lacks room. The caller checks it around each use."""
        self._used.add(file)
        mapping = self._mapped.get(file)
        if mapping.spoiled if mapping else len(self._mapped) < self._room:
            with _opened(file) as handle:
                if mapping := handle.map(file.size):
                    self._mapped[file] = mapping
            self._cold_until = time.monotonic() + _COLD_SECONDS / 10
        return mapping

    @property
    def cold(self) -> bool:
        """Whether reads have lately gone to the disk. If not, announcing rows would cost more than copying them."""
        return time.monotonic() < self._cold_until

    def announce(self, addresses: Ints, sizes: Ints, field_bytes: int) -> None:
        """Has the kernel start on these rows. Of a dataset that fits in memory, it reads their neighbours too.

        Those will all be wanted within the epoch, and a disk gives large extents several times faster.
        """
        if field_bytes < self._fitting_bytes:
            firsts = addresses // _EXTENT_BYTES
            counts = (addresses + sizes - 1) // _EXTENT_BYTES - firsts + 1
            extents = (firsts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())
            new = set(extents.tolist()) - self._announced
            self._announced |= new
            addresses, sizes = np.array(sorted(new), np.int64) * _EXTENT_BYTES, np.full(len(new), _EXTENT_BYTES)
        _announce(addresses, sizes)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """For a loop of system calls. Several at once would pass the GIL to and fro at each, and go slower in all.

        If the turn is long in coming, the file system is what is slow, and the caller goes ahead beside the others.
        """
        ours = self._turn.acquire(timeout=_TURN_SECONDS)
        try:
            yield
        finally:
            if ours:
                self._turn.release()

    def reached_disk(self) -> bool:
        """Whether this process has read from a disk since it last asked."""
        usage = resource.getrusage(resource.RUSAGE_SELF)
        before, self._disk_reads = self._disk_reads, usage.ru_inblock + usage.ru_majflt
        if self._disk_reads != before:
            self._cold_until = time.monotonic() + _COLD_SECONDS
        return self._disk_reads != before

    def sweep(self) -> None:
        """Lets go of files that have lain unused, so that one which was deleted gives its room back."""
        if time.monotonic() - self._swept_at > _IDLE_SECONDS:
            used, self._used, self._swept_at = self._used, set(), time.monotonic()
            self._mapped = {file: mapping for file, mapping in self._mapped.copy().items() if file in used}
            self._announced = set()

    def clear(self) -> None:
        self._mapped, self._announced = {}, set()


def read(file: File, offset: int, size: int) -> Array:
    """Bytes of a file that is not mapped."""
    try:
        data = storage_of(file.path).read(file, offset, size)
    except OSError as error:
        raise unreadable(file.path, error) from None
    if len(data) != size:
        # The file is unchanged, so it is the storage that fell short.
        kind = DataError if offset + size > file.size else UnavailableError
        raise kind(f"{file.path} gave {len(data):,} bytes at offset {offset:,}, where {size:,} were expected")
    return np.frombuffer(data, np.uint8)


def announce_file(file: File) -> None:
    """Has its storage start reading a small file."""
    with _opened(file) as handle:
        handle.announce()


@contextmanager
def _opened(file: File) -> Iterator[Handle]:
    try:
        with open_file(file.path) as handle:
            file.expect(handle.look())
            yield handle
    except OSError as error:
        raise unreadable(file.path, error) from None


@numba.njit(numba.void(_INTS, _INTS), nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _announce(sources: Any, sizes: Any) -> None:
    """Has the kernel start reading these stretches of mapped files, all at once."""
    for row in range(len(sources)):
        start = sources[row] // _PAGE * _PAGE
        _madvise(start, sources[row] + sizes[row] - start, _WILL_NEED)
