"""Delivery to a GPU.

A batch's bytes go to a staging buffer on a copy stream, one step ahead. When the caller asks for the batch, a kernel
on the caller's stream turns them into its arrays. Three rules keep that free of races:

1. The caller's stream waits for the copy.
2. Memory that queued work will read is held until an event says that it has: host arrays until their copy is over,
   and the staging buffer until its kernels are.
3. The caller's arrays are allocated under the caller's stream. CuPy's pool gives a freed block only to the stream that
   allocated it, so whatever overwrites a dropped batch is queued behind everything that reads it.
"""

from __future__ import annotations

import copy
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.batch import Batch
from shardfeed.device.arrival import Arrival
from shardfeed.device.cuda import kernel
from shardfeed.device.cuda.pinned import Pinner, aligned, all_pinned, spans_of
from shardfeed.interop.frameworks import Framework
from shardfeed.interop.gpus import Gpu, compiling, gpu_number, load_cupy
from shardfeed.schema import casts
from shardfeed.transforms.normalize import coefficients, with_channels

# How far the host may run ahead of the GPU. Only past this does it wait, and the GPU then has that much work queued.
AHEAD_BATCHES = 16
AHEAD_BYTES = 256 << 20

# A field's values, or the sizes of its rows.
_Part = tuple[str, bool]


class _Held:
    """Things that queued work will read, each kept alive until its event has passed."""

    def __init__(self) -> None:
        self._queue: deque[tuple[Any, int, object]] = deque()
        self._bytes = 0

    def add(self, event: Any, size: int, things: object) -> None:
        self._queue.append((event, size, things))
        self._bytes += size
        while self._queue and (self._over_limit() or self._queue[0][0].done):
            self._release()

    def drain(self) -> None:
        while self._queue:
            self._release()

    def _over_limit(self) -> bool:
        return len(self._queue) > (2 if self._bytes > AHEAD_BYTES else AHEAD_BATCHES)

    def _release(self) -> None:
        event, size, _ = self._queue[0]
        if not event.done:
            event.synchronize()
        self._queue.popleft()
        self._bytes -= size


@dataclass
class _Upload:
    """A batch whose copy has been queued. `addresses` point into `staging`."""

    batch: Batch
    arrays: dict[_Part, Array]
    addresses: dict[_Part, int]
    staging: Any
    size: int
    copied: Any


@dataclass
class _ForeignStream:
    """A framework's stream, in the protocol that CuPy takes."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class CudaDelivery:
    """Each `deliver` finds its own GPU, since a script may set the current one after making its loaders."""

    def __init__(self, device: str, arrival: Arrival, framework: Framework | None) -> None:
        with compiling():
            load_cupy().cuda.nvrtc.getVersion()
        self._device, self._arrival, self._framework = device, arrival, framework
        self._lanes: dict[int, _Lane] = {}
        self._latest: _Lane | None = None

    def stage(self, batch: Batch) -> Batch:
        self._arrival.narrow(batch)
        # Pinning needs a context, and only the caller's thread knows on which GPU. Pinned memory then suits them all.
        return self._latest.pin(batch) if self._latest else batch

    def deliver(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        gpu = gpu_number(self._device, follow_thread=self._framework is None or self._framework.has_current_gpu)
        assert gpu is not None
        if gpu not in self._lanes:
            self._lanes[gpu] = _Lane(Gpu(gpu), self._arrival, self._framework)
        self._latest = self._lanes[gpu]
        return self._latest.deliver(batches)

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.close()


class _Lane:
    """The stream, memory and kernels that serve one GPU."""

    def __init__(self, gpu: Gpu, arrival: Arrival, framework: Framework | None) -> None:
        self._cupy = load_cupy()
        self._cuda = self._cupy.cuda
        self._gpu, self._arrival, self._framework = gpu, arrival, framework
        self._pinner = Pinner(self._cupy, gpu)
        with gpu.current():
            # A pool of our own, so that `close` frees all that we took and nothing else.
            self._pool = self._cuda.MemoryPool()
            self._copy_stream = self._cuda.Stream(non_blocking=True)
        self._copying, self._unpacking, self._detaching = _Held(), _Held(), _Held()
        self._kernels: dict[tuple[str, str, int], Any] = {}

    def pin(self, batch: Batch) -> Batch:
        pinned = self._pinner.pin(self._parts(batch))
        batch.update({name: array for (name, sizes), array in pinned.items() if not sizes})
        if any(sizes for _, sizes in pinned):
            # Left among the shapes, the pinned sizes go in the same transfer as the fields.
            batch.shapes = {**batch.shapes, **{name: array for (name, sizes), array in pinned.items() if sizes}}
        return batch

    def deliver(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        uploads = map(self._upload, batches)
        current = next(uploads, None)
        while current:
            try:
                following = next(uploads, None)
            except Exception:
                # The error belongs to the next step.
                yield self._hand_over(current)
                raise
            yield self._hand_over(current)
            current = following

    def close(self) -> None:
        with self._gpu.current():
            for held in (self._copying, self._unpacking, self._detaching):
                held.drain()
            self._pool.free_all_blocks()
            self._pinner.close()
            # Batches that are still kept now belong to no pool, and are freed as they are dropped.
            self._pool = self._cuda.MemoryPool()

    def _parts(self, batch: Batch) -> dict[_Part, Array]:
        parts = {(name, False): value for name, value in batch.items() if isinstance(value, np.ndarray)}
        for name in self._arrival.normalize:
            shapes = batch.shapes.get(name)
            if shapes is not None and (shapes[:, -2:] != batch[name].shape[-2:]).any():
                copies = len(with_channels(batch[name])) // len(shapes)
                parts[name, True] = np.ascontiguousarray(shapes[:, -3:].repeat(copies, 0), np.int64)
        return parts

    def _upload(self, batch: Batch) -> _Upload:
        arrays = self._parts(batch)
        spans = spans_of(arrays)
        if not all_pinned(arrays, spans):  # it was staged before the GPU was known
            arrays = self._pinner.pin(arrays)
            spans = spans_of(arrays)
        size = sum(aligned(span.end - span.start) for span in spans)
        addresses: dict[_Part, int] = {}
        with self._gpu.current(), self._copy_stream as stream:
            staging = place = self._allocate(size)
            for span in spans:
                place.copy_from_host_async(span.start, span.end - span.start, stream)
                addresses |= {key: place.ptr + arrays[key].ctypes.data - span.start for key in span.keys}
                place = place + aligned(span.end - span.start)
            copied = self._record(stream)
            self._copying.add(copied, size, arrays)
        return _Upload(batch, arrays, addresses, staging, size, copied)

    def _hand_over(self, upload: _Upload) -> Batch:
        batch = copy.copy(upload.batch)
        # A kept batch must not keep pinned memory.
        batch.shapes = {name: shapes.copy() for name, shapes in batch.shapes.items()}
        with self._gpu.current(), self._callers_stream() as stream:
            stream.wait_event(upload.copied)
            try:
                fields = {name: self._unpack(upload, name) for name, sizes in upload.arrays if not sizes}
            finally:
                self._unpacking.add(self._record(stream), upload.size, upload.staging)
            # DLPack orders the framework's stream after CuPy's current one, so this too is done under `stream`.
            batch.update(self._wrap(self._framework, fields) if self._framework else fields)
        return batch

    def _wrap(self, framework: Framework, fields: dict[str, Any]) -> dict[str, Any]:
        cast = self._arrival.cast
        wrapped, event = framework.detach(
            {name: framework.wrap(array, bfloat16=cast.get(name) == "bfloat16") for name, array in fields.items()}
        )
        if event:
            self._detaching.add(event, sum(array.nbytes for array in fields.values()), fields)
        return wrapped

    def _unpack(self, upload: _Upload, name: str) -> Any:
        host, op = upload.arrays[name, False], self._arrival.normalize.get(name)
        target = self._arrival.cast.get(name, "float32" if op else host.dtype.name)
        dtype = casts.storage(target)
        array = self._cupy.ndarray(host.shape, dtype, self._allocate(host.size * dtype.itemsize))
        if not host.size:
            return array
        channels = with_channels(host).shape[1] if op else 0
        if (key := (name, host.dtype.name, channels)) not in self._kernels:
            source = casts.dtype_name(name, host.dtype)
            code = kernel.source_code(source, target, coefficients(op, host.dtype, channels) if op else None)
            function = self._cupy.RawKernel(code, kernel.NAME)
            with compiling():
                function.compile()
            self._kernels[key] = function
        source_address, sizes = upload.addresses[name, False], upload.addresses.get((name, True), 0)
        padding = self._arrival.padding(upload.batch, name)
        layout = with_channels(host) if op and host.ndim > 4 else host
        kernel.launch(self._kernels[key], layout, source_address, array.data.ptr, sizes, *padding)
        return array

    def _callers_stream(self) -> Any:
        handle = self._framework.stream(self._gpu.number) if self._framework else None
        if handle is None:
            return self._cuda.get_current_stream()
        return self._cuda.Stream.from_external(_ForeignStream(handle))

    def _allocate(self, size: int) -> Any:
        # In quarters of a power of two, so that batches of varying size keep finding the same blocks.
        step = 1 << max(9, int(math.log2(size + 1)) - 2)
        return self._pool.malloc(-(-max(size, 1) // step) * step)

    def _record(self, stream: Any) -> Any:
        return stream.record(self._cuda.Event(block=True, disable_timing=True))
