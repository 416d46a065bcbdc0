"""The one read path: from sample ids to a reply. It knows no format."""

from __future__ import annotations

import ctypes
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from shardfeed.arrays import Array, Ints, Seeds
from shardfeed.errors import AccessError, BusyError, DataError, LimitError, UnavailableError
from shardfeed.limits import MAX_REPLY_BYTES, MAX_REQUEST_ROWS
from shardfeed.transforms.code import Shown
from shardfeed.transforms.sample import functions_of
from shardfeed.transport.framing import data_header
from shardfeed.v1 import worker_pb2
from shardfeed.v1.coordinator_pb2 import WorkerStats
from shardfeed.v1.worker_pb2 import BadSample, ReadReply, ReadRequest, ReadSpec
from shardfeed_services.worker.catalog.service import Catalog
from shardfeed_services.worker.read.makers import makers_of
from shardfeed_services.worker.read.reply import BlockLayout, LocatedRows
from shardfeed_services.worker.read.slots import ClientSlots
from shardfeed_services.worker.read.spec import CompiledSpec
from shardfeed_services.worker.read.stages import Made, Source
from shardfeed_services.worker.read.values import Access, StoredValues
from shardfeed_services.worker.storage.addresses import address_of
from shardfeed_services.worker.storage.mappings import Mappings
from shardfeed_services.worker.transforms.processor import Processor

MAX_REQUEST_CELLS = 1 << 23  # rows x columns
MAX_SPEC_BYTES = 4 << 20
_CELL_BYTES = 96  # of locations, shapes and addresses, while it is read
# gRPC is fastest with messages of about this size, which stay in the processor's cache while it copies them.
_MESSAGE_BYTES = 1 << 20

# A bytes object may be filled in until someone else has seen it. gRPC takes nothing but bytes.
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


class Reads:
    """Safe for threads. At most `threads` requests copy at once."""

    def __init__(self, catalog: Catalog, processor: Processor, threads: int) -> None:
        self.mappings = Mappings()
        self.slots = ClientSlots()
        self._catalog = catalog
        self._processor = processor
        self._copying = threading.Semaphore(threads)
        self._compiled = functools.lru_cache(64)(self._compile)
        self._stats = WorkerStats()
        self._stats_lock = threading.Lock()

    def stats(self) -> WorkerStats:
        stats = WorkerStats(cache_hits=self._processor.cache_hits, cache_misses=self._processor.cache_misses)
        with self._stats_lock:
            stats.MergeFrom(self._stats)
        return stats

    def read(
        self,
        request: ReadRequest,
        reserve: Callable[[int], None],
        wanted: Callable[[], bool],
        may_run_code: Callable[[], bool] = lambda: False,
        room: Callable[[int], Array] | None = None,
    ) -> Iterator[bytes]:
        """Serialized replies. `reserve` is told of memory before it is used; `wanted` says if the caller waits.

        A caller in this process can have the data written to the bytes that its `room` gives for their number.
        """
        if functions_of(request.spec.batch.transforms) and not may_run_code():
            raise AccessError("running code that was sent needs the admin token, but this token may only read")
        try:
            yield from self._read(request, reserve, wanted, room)
        except Shown as shown:
            yield ReadReply(shown=shown.fields).SerializeToString()
        except MemoryError:
            raise BusyError("this worker is short of memory just now; try again shortly") from None

    def _read(
        self,
        request: ReadRequest,
        reserve: Callable[[int], None],
        wanted: Callable[[], bool],
        room: Callable[[int], Array] | None,
    ) -> Iterator[bytes]:
        spec = request.spec.SerializeToString(deterministic=True)
        if len(spec) > MAX_SPEC_BYTES:
            raise LimitError(f"the columns and transforms take {len(spec):,} bytes; the limit is {MAX_SPEC_BYTES:,}")
        indexes = [self._catalog.index(dataset) for dataset in request.spec.datasets]
        compiled, makers = self._compiled(spec)
        reply = ReadReply(makers=makers)
        if request.makers_only:
            yield reply.SerializeToString()
            return
        if missing := {it.digest for it in compiled.functions if self._processor.functions.get(it.digest) is None}:
            yield ReadReply(missing_code=missing).SerializeToString()
            return
        stages, columns = compiled.stages, [*compiled.columns, *compiled.others]
        ids, seeds, windows, bounds = _unpack(request, len(columns))
        reserve(len(ids[0]) * len(columns) * _CELL_BYTES)
        started = time.perf_counter()
        access = Access(self.mappings, reserve)
        rows: dict[int, LocatedRows] = {}
        stored: dict[int, StoredValues] = {}
        first: tuple[str, Ints] | None = None
        for number, column in enumerate(columns):
            index, samples = indexes[column.dataset], ids[column.dataset]
            if column.form == worker_pb2.KEYS:
                rows[number] = LocatedRows.of_bytes(
                    [key.encode(errors="surrogateescape") for key in index.keys(samples)]
                )
                continue
            processed = column.name in stages.processed or column.name in stages.made
            if (
                windows is not None
                and column.form != worker_pb2.LENGTHS
                and (processed or not (column.field and column.field.shape))
            ):
                raise ValueError(f"{column.name!r} is no plain sequence, so it cannot be packed")
            if column.field is None:
                continue
            values = StoredValues(access, index, column.field, samples)
            if column.form == worker_pb2.LENGTHS:
                rows[number] = LocatedRows.of_scalars(values.lengths())
                continue
            if longest := stages.longest.get(column.name):
                values.cut(0, longest)
            if windows is not None:
                first = first or (column.name, values.lengths())
                for row in np.flatnonzero((values.lengths() != first[1]) & (values.lengths() >= 0)).tolist():
                    cause = f"it is not as long as {first[0]!r}, so the two cannot be packed together"
                    values.reject(row, cause, BadSample.INDEXED)
                values.cut(windows[:, 0], windows[:, 1])
            values.open(cached=processed)
            stored[number] = values
        made: dict[str, Made] = {}
        if stages:
            before = time.perf_counter()
            try:
                sources = {columns[at].name: Source(values, ids[columns[at].dataset]) for at, values in stored.items()}
                made = stages.run(sources, seeds, len(ids[0]), access, wanted)
            finally:
                self._confirm_decoded(access, request.spec.datasets)
            reply.decode_seconds = max(0.0, time.perf_counter() - before - access.disk_seconds)
        copied = (at for at in stored if at < len(compiled.columns) and columns[at].name not in made)
        rows |= {at: stored[at].rows() for at in copied}
        slot = self.slots.open(request.slot) if request.HasField("slot") else None
        reply.slot_open = slot is not None
        good = np.arange(len(ids[0]))
        if access.bad:
            good, bounds = np.delete(good, list(access.bad)), None
            rows = {number: each.take(good) for number, each in rows.items()}
        layouts: list[BlockLayout] = []
        for number, column in enumerate(compiled.columns if len(good) else ()):
            if number not in rows:
                rows[number] = made[column.name].located(column.name, good)
            layouts.append(BlockLayout(rows[number], reply.size, column.pad, bounds))
            if layouts[-1].end > MAX_REPLY_BYTES:
                raise LimitError(
                    f"the reply would have {layouts[-1].end:,} bytes, and the limit is {MAX_REPLY_BYTES:,}"
                )
            reply.size = layouts[-1].end
            reply.blocks.append(layouts[-1].block)
        reply.read_seconds = time.perf_counter() - started - reply.decode_seconds
        reply.disk_seconds = access.disk_seconds
        slot = room(reply.size) if room else slot
        if slot is not None and reply.size <= len(slot):
            self._copy(reply, layouts, 0, reply.size, address_of(slot))
        else:
            reserve(2 * min(reply.size, _MESSAGE_BYTES))  # gRPC makes a copy
            for low in range(0, reply.size, _MESSAGE_BYTES):
                yield self._message(reply, layouts, low, min(low + _MESSAGE_BYTES, reply.size))
        access.confirm()
        reply.bad.extend(access.bad.values())
        reply.disk_seconds = min(reply.disk_seconds, reply.read_seconds) * self.mappings.reached_disk()
        self._count(reply, len(ids[0]) - len(access.bad) if stored else 0)
        yield reply.SerializeToString()

    def _compile(self, serialized: bytes) -> tuple[CompiledSpec, dict[str, str]]:
        spec = ReadSpec.FromString(serialized)
        compiled = CompiledSpec(
            spec, [self._catalog.index(dataset).dataset for dataset in spec.datasets], self._processor
        )
        return compiled, makers_of(spec.batch, compiled, self._processor)

    def _confirm_decoded(self, access: Access, datasets: Sequence[str]) -> None:
        """Images that were decoded from a file as it changed must not stay in the cache."""
        try:
            access.confirm()
        except (DataError, UnavailableError):
            for dataset in datasets:
                self._processor.forget(dataset)
            raise

    def _message(self, reply: ReadReply, layouts: list[BlockLayout], low: int, high: int) -> bytes:
        """Copies a stretch of the data straight into a message."""
        header, rest = data_header(high - low), ReadReply(size=reply.size).SerializeToString()
        message: bytes = _new_bytes(None, len(header) + high - low + len(rest))
        address = address_of(np.frombuffer(message, np.uint8)) + len(header)
        ctypes.memmove(address - len(header), header, len(header))
        ctypes.memmove(address + high - low, rest, len(rest))
        self._copy(reply, layouts, low, high, address)
        return message

    def _copy(self, reply: ReadReply, layouts: list[BlockLayout], low: int, high: int, address: int) -> None:
        with self._copying:
            wall, cpu = time.perf_counter(), time.thread_time()
            for layout in layouts:
                layout.write(low, high, address)
            seconds = time.perf_counter() - wall
            reply.read_seconds += seconds
            reply.disk_seconds += max(0.0, seconds - (time.thread_time() - cpu))

    def _count(self, reply: ReadReply, samples: int) -> None:
        with self._stats_lock:
            self._stats.samples += samples
            self._stats.bytes += reply.size
            self._stats.read_seconds += reply.read_seconds
            self._stats.decode_seconds += reply.decode_seconds
            self._stats.bad_samples += sum(sample.fault != BadSample.STORAGE for sample in reply.bad)


def _unpack(request: ReadRequest, columns: int) -> tuple[list[Ints], Seeds, Ints | None, Ints | None]:
    """The ids, seeds, windows and bounds of steps, once they are known to agree."""
    ids = [np.frombuffer(each, np.int64) for each in request.ids]
    count = len(ids[0]) if ids else 0
    if count > MAX_REQUEST_ROWS or count * columns > MAX_REQUEST_CELLS:
        raise LimitError(
            f"the request has {count:,} rows of {columns} columns; "
            f"the limits are {MAX_REQUEST_ROWS:,} rows and {MAX_REQUEST_CELLS:,} values"
        )
    seeds = np.frombuffer(request.seeds, np.uint64)
    windows = np.frombuffer(request.windows, np.int64).reshape(-1, 2) if request.windows else None
    counts = {
        *map(len, ids),
        len(seeds) or count,
        count if windows is None else len(windows),
        sum(request.steps) or count if len(request.steps) <= count else -1,
    }
    if not count or len(counts) > 1 or len(ids) != len(request.spec.datasets) or 0 in request.steps:
        raise ValueError("the request's ids, seeds, windows and steps must each cover the same rows, at least one")
    if windows is not None and windows.min() < 0:
        raise ValueError("the request has a window with a negative start or length")
    return ids, seeds, windows, np.cumsum([0, *request.steps]) if request.steps else None
