"""The process in which plugins run. Standard input is a socket to its worker, with a pickle for each call and answer.

Its arguments are the worker's pid and the tray's descriptor. It imports little, since a worker has one of these
for each of its threads.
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

from shardfeed_services.worker.processing.tray import Ticket, Tray


def _answer(
    tray: Tray, function: Callable[..., Any], arguments: dict[str, Any], tickets: list[Ticket], seed: int
) -> tuple[str, Any]:
    values = list(map(tray.view, tickets))
    try:
        returned = function(*values, rng=np.random.Generator(np.random.PCG64(seed)), **arguments)
        results = [np.asarray(value) for value in (returned if len(values) > 1 else [returned])]
    except MemoryError:  # no fault of the sample's, so it ends the process
        raise
    except Exception as error:
        return "raised", f"{type(error).__name__}: {error}"
    if len(results) != len(values) or any(value.dtype.kind not in "biuf" for value in results):
        return "returned", type(returned).__name__
    # A result is put away at once, since the function may reuse its buffer. One that was changed in place is there.
    return "values", [
        ticket if result is value and (result.shape, result.dtype.str) == ticket[:2] else tray.put(result)
        for result, value, ticket in zip(results, values, tickets, strict=True)
    ]


def _end_with(worker: int) -> None:
    while os.getppid() == worker:
        time.sleep(1)
    os._exit(0)


def main() -> None:
    faulthandler.enable()
    for number in (signal.SIGINT, signal.SIGTERM):  # these reach a whole group, and the worker has reads to finish
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    find, tray = functools.cache(pkgutil.resolve_name), Tray(int(sys.argv[2]))
    with open(0, "rb") as calls, open(0, "wb", closefd=False) as answers:
        while calls.peek():
            reference, arguments, rows, end = pickle.load(calls)
            tray.reach(end)
            outcomes = [_answer(tray, find(reference), arguments, *row) for row in rows]
            pickle.dump((outcomes, tray.end), answers)
            answers.flush()


if __name__ == "__main__":
    main()
