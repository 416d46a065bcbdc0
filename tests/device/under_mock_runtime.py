"""Plays trainers with the real CuPy on four mock GPUs, and prints what each did as JSON."""

import gc
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import numpy as np

from shardfeed.cluster.slots import SlotPool
from shardfeed.errors import DeviceError
from tests.device.batches import batch_of, opened, placed
from tests.device.mock_runtime import Runtime

ROWS = np.arange(100, dtype=np.int32).reshape(2, 50)
runtime = Runtime(gpus=4)


def on_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def staged(delivery, slots):
    """One batch that lies in a slot and one that does not, staged as a loader does it."""
    batches = [batch_of(x=placed(slots.lease(1), 0, ROWS)), batch_of(x=ROWS + 1)]
    return [on_new_thread(delivery.stage, batch) for batch in batches]


def epoch(delivery, slots):
    first, second = (batch["x"] for batch in delivery.deliver(iter(staged(delivery, slots))))
    for array, expected in ((first, ROWS), (second, ROWS + 1)):
        found = np.empty_like(ROWS)
        cupy.cuda.runtime.memcpy(found.ctypes.data, array.data.ptr, found.nbytes, cupy.cuda.runtime.memcpyDeviceToHost)
        np.testing.assert_array_equal(found, expected)
    return first.device.id


def train(device, *chosen):
    """Makes a loader, and then sets each chosen GPU, if any, before an epoch."""
    runtime.contexts.clear()
    gpus = []
    with closing(SlotPool()) as slots, opened(device) as delivery:
        for gpu in chosen:
            if gpu is not None:
                cupy.cuda.Device(gpu).use()
            gpus.append(epoch(delivery, slots))
        on_new_thread(slots.close)  # as the garbage collector may
    return {"batches": gpus, "contexts": sorted(runtime.contexts), "current": runtime.thread.device}


def move():
    runtime.contexts.clear()
    with mock.patch.object(cupy, "asarray", lambda _: runtime.thread.device):
        return {"batches": [batch_of(x=ROWS).to("cuda")["x"]], "contexts": sorted(runtime.contexts)}


def capture():
    with opened("cuda") as delivery:
        with closing(SlotPool()) as slots:
            epoch(delivery, slots)
        runtime.capturing = True
        with closing(SlotPool()) as slots:
            staged(delivery, slots)
            on_new_thread(delivery.stage, batch_of(x=np.zeros((2, 1 << 16))))
        runtime.capturing = False
    return {"calls": runtime.calls_in_capture, "mode": runtime.thread.capture_mode}


def without(owner, name):
    with mock.patch.object(owner, name, side_effect=RuntimeError("it is missing")):
        try:
            with closing(SlotPool()) as slots, opened("cuda") as delivery:
                epoch(delivery, slots)
        except DeviceError as error:
            return str(error)
    return "no error"


if __name__ == "__main__":
    os.environ["LOCAL_RANK"] = "1"
    runtime.install()
    import cupy

    trainers = {
        "no NVRTC": (without, cupy.cuda.nvrtc, "getVersion"),
        "no headers": (without, cupy.cuda.compiler, "_compile_module_with_cache"),
        "none set": (train, "cuda", None, None),
        "set after the loader is made": (train, "cuda", 3, 3),
        "set to 0": (train, "cuda", 0),
        "set after a first look": (train, "cuda", None, 2),
        "named": (train, "cuda:2", None, None),
        "named, with another set": (train, "cuda:2", 3, None),
        "moved": (move,),
        "capture": (capture,),
    }
    found = {}
    for name, trainer in trainers.items():
        found[name] = on_new_thread(*trainer)
        on_new_thread(gc.collect)  # or its memory would be freed, on its GPU, in the next one's turn
    print(json.dumps(found | {"pageable copies": runtime.pageable_copies}))
