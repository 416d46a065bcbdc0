"""The last stage of a loader: `device=`, `framework=`, `dtype=` and Normalize."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from shardfeed.batch import Batch
from shardfeed.device.arrival import Arrival
from shardfeed.device.cuda.delivery import CudaDelivery
from shardfeed.interop.frameworks import Framework, open_framework
from shardfeed.interop.gpus import on_gpu
from shardfeed.transforms.normalize import Normalize


class Delivery(Protocol):
    def stage(self, batch: Batch) -> Batch:
        """Does what can be done ahead of time. Called on background threads, several at once."""

    def deliver(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Hands staged batches over, in the caller's thread. It may take one more from `batches` than it has given."""

    def close(self) -> None:
        """Frees what it holds. Batches that were handed over stay valid."""


def open_delivery(
    device: str,
    framework: str | None,
    normalize: Mapping[str, Normalize],
    cast: Mapping[str, str],
    pad_values: Mapping[str, int | float],
) -> Delivery:
    """DeviceError if the device or the framework cannot be used: there is no fallback."""
    gpu = on_gpu(device)
    library = open_framework(framework, on_gpu=gpu)
    arrival = Arrival(normalize, cast, pad_values, library)
    return CudaDelivery(device, arrival, library) if gpu else HostDelivery(arrival, library)


class HostDelivery:
    """All the work is done while staging, so that handing over only wraps the arrays."""

    def __init__(self, arrival: Arrival, framework: Framework | None) -> None:
        self._arrival = arrival
        self._framework = framework

    def stage(self, batch: Batch) -> Batch:
        self._arrival.finish_on_host(batch)
        if self._framework:
            for name, value in batch.items():
                if isinstance(value, np.ndarray):
                    batch[name] = self._framework.lay_out(value)
        return batch

    def deliver(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return batches if self._framework is None else self._wrapped(batches, self._framework)

    def close(self) -> None:
        pass

    def _wrapped(self, batches: Iterator[Batch], framework: Framework) -> Iterator[Batch]:
        for staged in batches:
            batch = copy.copy(staged)
            for name, value in staged.items():
                if isinstance(value, np.ndarray):
                    batch[name] = framework.wrap(value, bfloat16=self._arrival.cast.get(name) == "bfloat16")
            yield batch
