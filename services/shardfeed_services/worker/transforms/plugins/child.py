"""The process in which plugins run. A call from its worker is a pickle on a socket, and an answer a line of JSON.

It imports little, since a worker has one of these for each of its threads.
"""

from __future__ import annotations

import faulthandler
import functools
import importlib
import json
import operator
import os
import pickle
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from shardfeed_services.runtime.lifecycle import SCHEDULER_SIGNALS
from shardfeed_services.runtime.lifeline import when_cut
from shardfeed_services.runtime.os_errors import may_pass
from shardfeed_services.runtime.resources import shortage
from shardfeed_services.worker.transforms.plugins.shared_arrays import SharedArrays, Ticket

# torch, JAX and OpenCV tell of a shortage only in the words of an ordinary error.
_SHORTAGE = re.compile("allocate memory|(out of|insufficient) memory|bad_alloc|too many open files", re.IGNORECASE)


@functools.cache
def resolve(reference: str) -> Any:
    """The object that "module:attribute" names."""
    module, _, attribute = reference.rpartition(":")
    return operator.attrgetter(attribute)(importlib.import_module(module))


def end_if_short(error: Exception) -> None:
    """A lack of memory or descriptors is no fault of the sample's, so it is raised again, and ends the process."""
    if isinstance(error, MemoryError) or shortage(error) or _SHORTAGE.search(str(error)):
        raise error


def answer(
    shared: SharedArrays, reference: str, arguments: dict[str, Any], rows: list[tuple[list[Ticket], int]]
) -> list[tuple[str, Any]]:
    """What an installed plugin makes of each row."""
    return [_answer(shared, resolve(reference), arguments, *row) for row in rows]


def _answer(
    shared: SharedArrays, function: Callable[..., Any], arguments: dict[str, Any], tickets: list[Ticket], seed: int
) -> tuple[str, Any]:
    values = list(map(shared.view, tickets))
    try:
        returned = function(*values, rng=np.random.Generator(np.random.PCG64(seed)), **arguments)
        results = [np.asarray(value) for value in (returned if len(values) > 1 else [returned])]
    except Exception as error:
        end_if_short(error)
        return "disturbed" if may_pass(error) else "raised", f"{type(error).__name__}: {error}"
    if len(results) != len(values) or any(value.dtype.kind not in "biuf" for value in results):
        return "returned", type(returned).__name__
    # A result is put away at once, since the function may reuse its buffer. One that was changed in place is there.
    return "values", [
        ticket if result is value and (result.shape, result.dtype.str) == ticket[:2] else shared.put(result)
        for result, value, ticket in zip(results, values, tickets, strict=True)
    ]


def main(socket: int, shared_file: int) -> None:
    """Takes two descriptors. It leads a process group, which ends with it and with the worker."""
    faulthandler.enable()
    # The workers of `local()` ignore these, and so would every process that a plugin starts and later wants to end.
    for number in SCHEDULER_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    for descriptor in (socket, shared_file):
        os.set_inheritable(descriptor, False)
    when_cut(lambda: os.killpg(0, signal.SIGKILL))
    shared = SharedArrays(shared_file)
    with suppress(ConnectionError), open(socket, "rb") as calls, open(socket, "wb", closefd=False) as answers:
        while calls.peek():
            handler, arguments, end = pickle.load(calls)
            shared.reach(end)
            outcome = resolve(handler)(shared, *arguments)
            answers.write(json.dumps([outcome, shared.end]).encode() + b"\n")
            answers.flush()
    os.killpg(0, signal.SIGKILL)
