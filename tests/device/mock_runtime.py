"""A CUDA runtime with no GPU, under the real CuPy. It notes where contexts are made and what breaks a capture.

CuPy's compiled modules call each other through pointers, which they take from `__pyx_capi__` as they are imported. So
`install` must run before `import cupy`, in a process of its own. Memory is the host's, and queued work runs at once.
"""

import ctypes
import itertools
import mmap
import re
import threading
from types import SimpleNamespace

from tests.device.fake_cupy import build

C_TYPES = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
    "PyObject *": ctypes.py_object,
}
GLOBAL_MODE = 0
COMPUTE_CAPABILITY_MAJOR = 75


class _Thread(threading.local):
    device = 0
    has_context = False
    capture_mode = GLOBAL_MODE


class Runtime:
    def __init__(self, gpus):
        self.gpus = gpus
        self.thread = _Thread()
        self.contexts = set()  # the GPUs that have one
        self.capturing = False
        self.calls_in_capture = []  # each as (name, whether it was allowed)
        self.pageable_copies = 0
        self._memory, self._pinned = {}, {}
        self._handles = itertools.count(1 << 12)
        self._source, self._kernels = None, {}

    def install(self):
        from cupy_backends.cuda.api import driver, runtime

        handles = ["streamCreateWithFlags", "streamCreateWithPriority", "eventCreateWithFlags"]
        idle = ["streamDestroy", "streamSynchronize", "streamWaitEvent", "deviceSynchronize"]
        idle += ["eventDestroy", "eventRecord", "eventSynchronize"]
        self._replace(
            runtime,
            **dict.fromkeys(handles, self._new_handle),
            **dict.fromkeys(idle, lambda *_: None),
            **dict.fromkeys(["eventQuery", "streamIsCapturing", "pointerGetMemoryType"], lambda _: 0),
            **dict.fromkeys(["driverGetVersion", "runtimeGetVersion"], lambda: 12090),
            getDeviceCount=lambda: self.gpus,
            getDevice=lambda: self.thread.device,
            setDevice=self._set_device,
            _ensure_context=self._enter_context,
            deviceGetAttribute=lambda attribute, _: 9 * (attribute == COMPUTE_CAPABILITY_MAJOR),
            malloc=self._allocate,
            free=lambda _: self._unsafe("free"),
            hostAlloc=self._allocate_pinned,
            freeHost=self._unpin,
            hostRegister=self._pin,
            hostUnregister=self._unpin,
            memcpy=self._copy,
            memcpyAsync=self._copy,
        )
        self._replace(
            driver,
            ctxGetCurrent=lambda: int(self.thread.has_context),
            moduleLoadData=self._new_handle,
            moduleUnload=lambda _: None,
            moduleGetFunction=self._get_function,
            funcGetAttribute=lambda *_: 1024,
            launchKernel=self._launch,
        )
        import cupy

        def raw_kernel(code, name, real=cupy.RawKernel):
            self._source = code
            return real(code, name)

        def library(name, *more, real=ctypes.CDLL, **options):
            ours = SimpleNamespace(cuThreadExchangeStreamCaptureMode=self._exchange_capture_mode)
            return ours if name == "libcuda.so.1" else real(name, *more, **options)

        cupy.RawKernel, ctypes.CDLL = raw_kernel, library

    def _replace(self, module, **functions):
        for name, function in functions.items():
            setattr(module, name, function)
            if capsule := module.__pyx_capi__.get(name):
                # A capsule is named by its C signature. Cython's own arguments come last, and can be ignored.
                result, arguments = re.search(r'"(.*?) ?\((.*)\)"', repr(capsule)).groups()
                own = itertools.takewhile(lambda it: it in C_TYPES, arguments.split(", "))
                callback = ctypes.PYFUNCTYPE(C_TYPES[result], *map(C_TYPES.get, own))(function)
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # CuPy still calls it while Python exits
                ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), callback)

    def _set_device(self, gpu):
        self.thread.device = gpu
        self._enter_context()  # as it does since CUDA 12

    def _enter_context(self):
        self.thread.has_context = True
        self.contexts.add(self.thread.device)

    def _exchange_capture_mode(self, mode):
        mode[0], self.thread.capture_mode = self.thread.capture_mode, mode[0]
        return 0

    def _unsafe(self, name):
        self._enter_context()
        if self.capturing:
            self.calls_in_capture.append((name, self.thread.capture_mode != GLOBAL_MODE))

    def _new_handle(self, *_):
        self._enter_context()
        return next(self._handles)

    def _allocate(self, size):
        self._unsafe("allocate")
        memory = mmap.mmap(-1, size)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._memory[address] = memory
        return address

    def _allocate_pinned(self, size, _):
        self._pinned[address := self._allocate(size)] = size
        return address

    def _pin(self, address, size, _):
        self._unsafe("pin")
        self._pinned[address] = size

    def _unpin(self, address):
        self._unsafe("unpin")
        del self._pinned[address]

    def _copy(self, target, source, size, kind, *_):
        self._enter_context()
        pinned = any(start <= source <= start + room - size for start, room in list(self._pinned.items()))
        self.pageable_copies += kind == 1 and not pinned
        ctypes.memmove(target, source, size)

    def _get_function(self, _, name):
        handle = self._new_handle()
        self._kernels[handle] = build(self._source, name, 14)
        return handle

    def _launch(self, function, across, down, _, threads, *more):
        self._enter_context()
        self._kernels[function](ctypes.c_void_p(more[-2]), across, down, threads)
