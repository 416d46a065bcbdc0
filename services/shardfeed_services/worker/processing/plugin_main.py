"""The process in which plugins run. Standard input is a socket to its worker, with a pickle for each call and answer.

It imports little, since a worker has one for each of its threads.
"""

from __future__ import annotations

import faulthandler
import functools
import os
import pickle
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def _answer(function: Callable[..., Any], values: list[Any], seed: int, arguments: dict[str, Any]) -> tuple[str, Any]:
    try:
        returned = function(*values, rng=np.random.Generator(np.random.PCG64(seed)), **arguments)
        results = [np.asarray(value, order="C") for value in (returned if len(values) > 1 else [returned])]
    except MemoryError:  # no fault of the sample's, so it ends the process
        raise
    except Exception as error:
        return "raised", f"{type(error).__name__}: {error}"
    if len(results) != len(values) or any(value.dtype.kind not in "biuf" for value in results):
        return "returned", type(returned).__name__
    return "values", [value.astype(value.dtype.newbyteorder("="), copy=False) for value in results]


def _end_with(worker: int) -> None:
    while os.getppid() == worker:
        time.sleep(1)
    os._exit(0)


def main() -> None:
    faulthandler.enable()
    for number in (signal.SIGINT, signal.SIGTERM):  # these reach a whole group, and the worker has reads to finish
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    find = functools.cache(pkgutil.resolve_name)
    with open(0, "rb") as calls, open(0, "wb", closefd=False) as answers:
        while calls.peek():
            reference, *call = pickle.load(calls)
            pickle.dump(_answer(find(reference), *call), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


if __name__ == "__main__":
    main()
