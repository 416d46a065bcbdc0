"""Which GPU a device's name means, and how to call CUDA without disturbing the trainer."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardfeed.errors import DeviceError
from shardfeed.interop.frameworks import require
from shardfeed.job.ranks import local_rank

_INSTALL = "pip install cupy-cuda12x 'cuda-toolkit[cudart,nvrtc]==12.*' (or the same with 13 for CUDA 13)"
_RELAXED_CAPTURE_MODE = 2


def load_cupy() -> Any:
    return require("cupy", 'device="cuda"', _INSTALL)


def on_gpu(device: Any) -> bool:
    """Whether `device` names a GPU. DeviceError if it cannot be used. This makes no CUDA context."""
    name = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))
    if name is None:
        raise ValueError(f'device is {device!r}, expected "cpu", "cuda" or "cuda:N"')
    if name[0] == "cpu":
        return False
    if not load_cupy().cuda.is_available():
        raise DeviceError(f'device is "{device}", but CuPy finds no GPU; check nvidia-smi, and match it: {_INSTALL}')
    if name[1]:
        _check_visible(device, int(name[1]))
    return True


def gpu_number(device: Any, *, follow_thread: bool = True) -> int | None:
    """The GPU that `device` means to this thread right now, or None for the CPU.

    "cuda" is the thread's current GPU. If it has none yet, or without `follow_thread`, it is the local rank's.
    """
    if not on_gpu(device):
        return None
    if number := str(device).partition(":")[2]:
        return int(number)
    cuda = load_cupy().cuda
    if follow_thread and cuda.driver.ctxGetCurrent():
        return int(cuda.runtime.getDevice())
    # A launcher that shows each process only its own GPU has chosen already.
    return _check_visible(device, local_rank() if cuda.runtime.getDeviceCount() > 1 else 0)


class Gpu:
    """One GPU, for any thread."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._cuda = load_cupy().cuda
        self._exchange_capture_mode = _driver().cuThreadExchangeStreamCaptureMode  # CuPy does not wrap it

    @contextmanager
    def current(self) -> Iterator[None]:
        """The block's calls go to this GPU, and do not break a graph capture that is under way.

        A thread that had no context stays on this GPU. CuPy's `with Device` would go back to GPU 0, and so make a
        context of about 0.5 GB there.
        """
        runtime = self._cuda.runtime
        before = runtime.getDevice() if self._cuda.driver.ctxGetCurrent() else self.number
        # In its default mode, a thread that allocates or pins memory invalidates any other thread's capture.
        mode = ctypes.pointer(ctypes.c_int(_RELAXED_CAPTURE_MODE))
        self._exchange_capture_mode(mode)
        try:
            runtime.setDevice(self.number)
            yield
        finally:
            self._exchange_capture_mode(mode)
            if before != self.number:
                runtime.setDevice(before)


@contextmanager
def compiling() -> Iterator[None]:
    """Around calls of NVRTC. What CuPy raises for a missing library or header differs between its releases."""
    try:
        yield
    except Exception as error:
        raise DeviceError(
            f"delivery to a GPU compiles a kernel with NVRTC and the CUDA headers, which failed ({error}); "
            f"run: {_INSTALL}"
        ) from error


def _check_visible(device: Any, gpu: int) -> int:
    count = load_cupy().cuda.runtime.getDeviceCount()
    if gpu >= count:
        raise DeviceError(f'device "{device}" means GPU {gpu}, but {count} are visible; check CUDA_VISIBLE_DEVICES')
    return gpu


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
