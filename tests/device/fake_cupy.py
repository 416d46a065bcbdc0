"""A stand-in for CuPy in which queued work runs as late as it may, so that a missing wait gives wrong values.

"Device" memory is host memory, and kernels are the product's own source, built by the host's C++ compiler.
It models CuPy's pools: a dropped block is at once given to the next allocation under the stream that made it.
"""

import ctypes
import functools
import itertools
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np

HEADER = """
#include <utility>
#define __global__
#define __device__
#define __constant__ const
typedef _Float16 __half;
static struct { unsigned x, y; } blockIdx, threadIdx, blockDim, gridDim;
inline float __half2float(__half value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline __half __double2half(double value) { return value; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
template <class... Types, unsigned long... At>
void run(void (*kernel)(Types...), void** arguments, unsigned across, unsigned down, unsigned threads,
         std::index_sequence<At...>) {
    gridDim = {across, down};
    blockDim = {threads, 1};
    for (blockIdx.y = 0; blockIdx.y < down; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < across; blockIdx.x++)
            for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) kernel(*(Types*)arguments[At]...);
}
"""
LAUNCHER = """
extern "C" void launch(void** arguments, unsigned across, unsigned down, unsigned threads) {
    run(%s, arguments, across, down, threads, std::make_index_sequence<%d>());
}
"""


@functools.cache
def build(code, name, arguments):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cuda_fp16.h").write_text(HEADER)
        Path(folder, "kernel.cpp").write_text(code + LAUNCHER % (name, arguments))
        command = ["c++", "-shared", "-fPIC", "-std=c++14", "-ffp-contract=off", "-I.", "kernel.cpp", "-o", "kernel.so"]
        subprocess.run(command, cwd=folder, check=True, timeout=120)
        return ctypes.CDLL(f"{folder}/kernel.so").launch


class CUDARuntimeError(RuntimeError):
    pass


class Stream:
    def __init__(self, gpu, role):
        self.gpu, self.role = gpu, role
        self.work = deque()
        self.queued = 0
        self.handle = len(gpu.streams)
        gpu.streams.append(self)

    def __enter__(self):
        self.gpu.current.append(self)
        return self

    def __exit__(self, *error):
        self.gpu.current.pop()

    def queue(self, work):
        self.work.append(work)
        self.queued += 1
        if self.role in self.gpu.eager:
            self.synchronize()

    def run_to(self, place):
        while self.queued - len(self.work) < place:
            self.work.popleft()()

    def synchronize(self):
        self.run_to(self.queued)

    def record(self, event):
        event.stream, event.place = self, self.queued
        return event

    def wait_event(self, event):
        if self.gpu.honours("wait_event", event):
            self.queue(lambda: event.stream.run_to(event.place))


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream = self.place = None

    @property
    def done(self):
        return self.stream.queued - len(self.stream.work) >= self.place

    def synchronize(self):
        self.stream.gpu.host_waits += 1
        if self.stream.gpu.honours("synchronize", self):
            self.stream.run_to(self.place)


class Pointer:
    def __init__(self, gpu, ptr, owner=None):
        self.gpu, self.ptr, self.owner = gpu, ptr, owner

    def __add__(self, offset):
        return Pointer(self.gpu, self.ptr + offset, self)

    def copy_from_host_async(self, source, size, stream):
        gpu, target = self.gpu, self.ptr
        gpu.transfers.append((source, size))

        def transfer():
            assert any(start <= source and source + size <= start + room for start, room in gpu.pinned.items())
            ctypes.memmove(target, source, size)

        stream.queue(transfer)


class Pool:
    def __init__(self, gpu, pinned):
        self.gpu, self.pinned = gpu, pinned
        self.free = defaultdict(list)

    def malloc(self, size):
        assert self.gpu.local.device == self.gpu.expected_device
        key = (None if self.pinned else self.gpu.current[-1], size)
        try:
            address = self.free[key].pop()
        except IndexError:
            # Never really freed, so that a race shows as wrong values and not as a crash.
            self.gpu.memory.append(memory := np.full(size + 256, 0xEE, np.uint8))
            address = memory.ctypes.data + -memory.ctypes.data % 256
            (self.gpu.pinned if self.pinned else self.gpu.allocated)[address] = size
        pointer = Pointer(self.gpu, address)
        weakref.finalize(pointer, self.free[key].append, address)
        return pointer

    def free_all_blocks(self):
        for addresses in self.free.values():
            while addresses:
                del (self.gpu.pinned if self.pinned else self.gpu.allocated)[addresses.pop()]


class DeviceArray:
    def __init__(self, shape, dtype, memptr):
        self.shape, self.dtype, self.data = shape, dtype, memptr
        self.size = int(np.prod(shape))
        self.nbytes = self.size * dtype.itemsize

    def view(self):
        """The memory as it is at any moment. This does not keep it allocated, just as a queued kernel does not."""
        return np.frombuffer((ctypes.c_char * self.nbytes).from_address(self.data.ptr), self.dtype).reshape(self.shape)

    def get(self):
        self.data.gpu.current[-1].synchronize()
        return self.view().copy()

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        # CuPy makes the importer wait for its current stream, whichever wrote the array.
        self.data.gpu.current[-1].synchronize()
        holder = SimpleNamespace(array=self, __array_interface__=self.view().__array_interface__)
        return np.asarray(holder).__dlpack__(**options)


class FakeCupy:
    """Streams are late unless their role ("copy" or "caller") is in `eager`. The wait named `skipped` is left out."""

    ndarray = DeviceArray

    def __init__(self, eager=(), skipped=None, devices=1, can_register=True):
        self.eager, self.skipped, self.can_register = eager, skipped, can_register
        self.streams, self.memory, self.transfers = [], [], []
        self.pinned, self.allocated, self.registered = {}, {}, []
        self.waits, self.host_waits = set(), 0
        self.local, self.expected_device = threading.local(), 0
        self.current = [self.new_stream()]
        stream = functools.partial(lambda non_blocking: Stream(self, "copy"))
        stream.from_external = lambda foreign: self.streams[foreign.__cuda_stream__()[1]]
        self.cuda = SimpleNamespace(
            is_available=lambda: devices > 0,
            driver=SimpleNamespace(ctxGetCurrent=lambda: hasattr(self.local, "device")),
            nvrtc=SimpleNamespace(getVersion=lambda: (12, 0)),
            Stream=stream,
            Event=Event,
            get_current_stream=lambda: self.current[-1],
            MemoryPool=lambda: Pool(self, pinned=False),
            PinnedMemoryPool=lambda: Pool(self, pinned=True),
            runtime=SimpleNamespace(
                getDeviceCount=lambda: devices,
                getDevice=lambda: self.local.device,
                setDevice=lambda number: setattr(self.local, "device", number),
                hostRegister=self._register,
                hostUnregister=self.pinned.pop,
                CUDARuntimeError=CUDARuntimeError,
            ),
        )

    def new_stream(self):
        return Stream(self, "caller")

    def honours(self, kind, event):
        """Waits are told apart by the line that makes them, and by whose work they wait for."""
        wait = (kind, sys._getframe(2).f_lineno, event.stream.role)
        self.waits.add(wait)
        return wait != self.skipped

    def finish(self):
        for stream in self.streams:
            stream.synchronize()

    def RawKernel(self, code, name):
        def launch(grid, block, arguments):
            values = [np.array(argument) for argument in arguments]
            function = build(code, name, len(values))

            def run():
                addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
                function(addresses, *itertools.chain(grid, block))

            self.current[-1].queue(run)

        launch.compile = lambda: None
        return launch

    def _register(self, address, size, flags):
        self.registered.append(address)
        if not self.can_register or address in self.pinned:
            raise CUDARuntimeError("cudaErrorInvalidValue")
        self.pinned[address] = size
