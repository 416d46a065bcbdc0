"""Arrays between libraries and devices, for `Batch.mask` and `Batch.to`."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.interop.frameworks import Jax, Torch
from shardfeed.interop.gpus import Gpu, gpu_number, load_cupy


def like(array: Array, model: Any) -> Any:
    """`array` in the library of `model`, and on its device."""
    if _is(model, "jax", "Array") and not model.committed:
        return sys.modules["jax"].device_put(array)
    if _is(model, "torch", "Tensor") or _is(model, "jax", "Array"):
        return move(array, model.device, non_blocking=True)
    return move(array, f"cuda:{model.device.id}") if _is(model, "cupy", "ndarray") else array


def move(value: Any, device: Any, **options: Any) -> Any:
    """`value` on `device`. What is not an array, such as a list of texts, is returned as it is.

    A torch or JAX device turns NumPy and CuPy arrays into that framework's. A name keeps the array's library,
    with NumPy and CuPy counting as one. `options` are those of torch's `Tensor.to`.
    """
    if _is(value, "jax", "Array"):
        if isinstance(device, str):
            kind, _, number = device.partition(":")
            device = sys.modules["jax"].local_devices(backend=kind)[int(number or 0)]
        return sys.modules["jax"].device_put(value, device)
    on_host = isinstance(value, np.ndarray)
    if not on_host and not _is(value, "cupy", "ndarray"):
        return value.to(device, **options) if hasattr(value, "to") else value

    if _is(device, "torch", "device"):
        torch = Torch()
        return torch.wrap(torch.lay_out(value) if on_host else value).to(device, **options)
    if _is(device, "jax", "Device") or _is(device, "jax.sharding", "Sharding"):
        return sys.modules["jax"].device_put(Jax().narrow("the array", value if on_host else value.get()), device)
    gpu = gpu_number(device)
    if gpu is None:
        return value if on_host else value.get()
    with Gpu(gpu).current():
        return load_cupy().asarray(value)


def _is(value: Any, module: str, name: str) -> bool:
    # Nothing can be of a library's type before the library is imported.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
