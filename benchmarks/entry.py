"""A contestant with one choice of settings, and the process that it runs in (this module, run with a socket)."""

import importlib
import itertools
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks import timing
from benchmarks.checks import check
from benchmarks.timing import Batches, Figures
from benchmarks.workloads import PINNED, Workload

_WARM_UP_SECONDS = 10.0


@dataclass(frozen=True)
class Entry:
    """Entries with one name are variants of one contestant, and only the fastest is reported."""

    name: str
    module: str
    options: dict[str, Any] = field(default_factory=dict)
    measure: Callable[[Batches, float], Figures] = timing.steady
    fresh: bool = False
    """It is started anew for each round, which then ends with its first epoch."""
    prepare: Callable[[Workload], None] | None = None
    """Runs just before each round."""
    in_tokens: bool = False

    @property
    def variant(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.options.items())


def serve(connection: Connection) -> None:
    """Answers None once it is ready and checked, and then each number of seconds with a round's figures."""
    entry, workload = connection.recv()
    if workload.name == "jpeg":
        pinned = replace(workload.miniature, crop=PINNED)
        with _started(entry, pinned) as batches:
            _check(entry, pinned, batches)
    with ExitStack() as stack:
        batches = stack.enter_context(_started(entry, workload))
        _check(entry, workload, batches)
        if entry.fresh:
            stack.close()
        else:  # the first use of each page of a mapping costs a fault
            timing.rate(itertools.islice(batches, workload.count // workload.batch_size), _WARM_UP_SECONDS)
        connection.send(None)
        while (seconds := connection.recv()) is not None:
            with ExitStack() as this_round:
                if entry.fresh:
                    batches = this_round.enter_context(_started(entry, workload))
                if entry.prepare:
                    entry.prepare(workload)
                figures = entry.measure(batches, seconds)
            connection.send(figures)


@contextmanager
def _started(entry: Entry, workload: Workload) -> Iterator[Batches]:
    def endless() -> Batches:
        while True:
            yield from epoch()

    with ExitStack() as stack:
        epoch = importlib.import_module(f"benchmarks.contestants.{entry.module}").start(
            workload, stack, **entry.options
        )
        yield stack.enter_context(closing(epoch() if entry.fresh else endless()))


def _check(entry: Entry, workload: Workload, batches: Batches) -> None:
    for count, *arrays in itertools.islice(batches, 2):
        values, labels = (np.array(each.cpu().numpy() if type(each).__module__ == "torch" else each) for each in arrays)
        check(workload, count, values, labels, entry.in_tokens)


if __name__ == "__main__":
    with Connection(int(sys.argv[1])) as parent:
        try:
            serve(parent)
        except EOFError:
            pass
        except Exception:
            parent.send(traceback.format_exc())
