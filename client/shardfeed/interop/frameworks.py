"""Handing arrays to PyTorch and JAX with no copy. Neither is imported until it is asked for."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.errors import DeviceError
from shardfeed.schema import casts

# XLA copies a buffer that is less aligned.
_JAX_ALIGNMENT = 64
_JAX_ADVICE = 'call jax.config.update("jax_enable_x64", True), or ask for 32 bits with dtype='


def require(module: str, option: str, install: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DeviceError(f"{option} needs {module}, which cannot be imported ({error}); run: {install}") from error


class Framework(ABC):
    has_current_gpu = True
    """Whether a thread's current GPU is the one that the user chose."""

    def check(self, field: str, dtype: str) -> None:  # noqa: B027 - most dtypes suit most frameworks
        """Refuses a dtype that the framework would not keep."""

    def narrow(self, field: str, values: Array) -> Array:
        """The same numbers in a dtype that the framework keeps."""
        return values

    def stream(self, gpu: int) -> int | None:
        """The CUDA stream that the framework's next kernels will run on, if it has a current one."""
        return None

    def detach(self, wrapped: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """Arrays on a GPU that are safe to drop at any time, and an event after which `wrapped` is not needed.

        The event is None if stream order is enough.
        """
        return wrapped, None

    @abstractmethod
    def lay_out(self, values: Array) -> Array:
        """The host array in memory that `wrap` can take as it is."""

    @abstractmethod
    def wrap(self, values: Any, *, bfloat16: bool = False) -> Any:
        """The framework's array over the same memory, which it keeps alive. `bfloat16` says that these are its bits."""


class Torch(Framework):
    def __init__(self, *, on_gpu: bool = False) -> None:
        self._torch = require("torch", 'framework="torch"', "pip install torch")
        if on_gpu and not self._torch.cuda.is_available():
            raise DeviceError(
                f"torch {self._torch.__version__} cannot use the GPU; install a CUDA build: "
                "pip install --force-reinstall torch"
            )

    def stream(self, gpu: int) -> int:
        return int(self._torch.cuda.current_stream(gpu).cuda_stream)

    def lay_out(self, values: Array) -> Array:
        usable = values.flags.writeable and values.flags.aligned and min(values.strides, default=0) >= 0
        return values if usable else values.copy()

    def wrap(self, values: Any, *, bfloat16: bool = False) -> Any:
        tensor = self._torch.from_dlpack(values)
        return tensor.view(self._torch.bfloat16) if bfloat16 else tensor


class Jax(Framework):
    has_current_gpu = False  # XLA makes any GPU current as it goes

    def __init__(self, *, on_gpu: bool = False) -> None:
        install = "pip install 'jax[cuda12]'" if on_gpu else "pip install jax"
        self._jax = require("jax", 'framework="jax"', install)
        # Read here, because batches are staged on threads that do not see the caller's context.
        self._wide = bool(self._jax.config.jax_enable_x64)
        if on_gpu:
            try:
                self._jax.local_devices(backend="gpu")
            except RuntimeError as error:
                raise DeviceError(f"JAX cannot use the GPU ({error}); run: {install}") from error

    def check(self, field: str, dtype: str) -> None:
        if dtype.endswith("64") and not self._wide:
            raise ValueError(f"dtype of {field!r} is {dtype}, which JAX would cut to 32 bits; {_JAX_ADVICE}")

    def narrow(self, field: str, values: Array) -> Array:
        if self._wide or values.itemsize < 8:
            return values
        return casts.exactly(field, values, values.dtype.name.replace("64", "32"), _JAX_ADVICE)

    def detach(self, wrapped: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        # XLA lets go of a buffer once the kernels that read it are queued, on a stream that no one else can wait for.
        # So it gets memory from its own allocator, filled on the device.
        own = self._jax.device_put(wrapped, may_alias=False)
        return own, _Filled(own.values(), self._jax)

    def lay_out(self, values: Array) -> Array:
        if values.flags.c_contiguous and values.flags.writeable and values.ctypes.data % _JAX_ALIGNMENT == 0:
            return values
        memory = np.empty(values.nbytes + _JAX_ALIGNMENT, np.uint8)
        aligned = np.ndarray(values.shape, values.dtype, memory, -memory.ctypes.data % _JAX_ALIGNMENT)
        aligned[...] = values
        return aligned

    def wrap(self, values: Any, *, bfloat16: bool = False) -> Any:
        jax = self._jax
        if isinstance(values, np.ndarray):
            # DLPack or a named device would commit the array to the CPU, and a step that took it would run there.
            with jax.default_device(jax.local_devices(backend="cpu")[0]):
                return jax.device_put(values.view(jax.numpy.bfloat16) if bfloat16 else values, may_alias=True)
        array = jax.dlpack.from_dlpack(values)
        return array.view(jax.numpy.bfloat16) if bfloat16 else array


class _Filled:
    """Like a CUDA event, for the moment when JAX arrays have their values."""

    def __init__(self, arrays: Iterable[Any], jax: Any) -> None:
        # The caller may donate or delete the arrays themselves, so this waits for a value computed from each.
        self._witnesses = [jax.lax.slice(array, [0] * array.ndim, [1] * array.ndim) for array in arrays if array.size]

    @property
    def done(self) -> bool:
        return all(witness.is_ready() for witness in self._witnesses)

    def synchronize(self) -> None:
        for witness in self._witnesses:
            witness.block_until_ready()


def open_framework(name: str | None, *, on_gpu: bool) -> Framework | None:
    if name not in (None, "torch", "jax"):
        raise ValueError(f'framework is {name!r}, expected "torch", "jax", or None for NumPy and CuPy')
    return None if name is None else (Torch if name == "torch" else Jax)(on_gpu=on_gpu)
