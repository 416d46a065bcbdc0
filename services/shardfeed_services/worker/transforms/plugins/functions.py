"""Functions that clients have sent. The worker holds their bytes, and only its processes ever unpickle them."""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.json_format import ParseDict
from google.protobuf.message import DecodeError

from shardfeed.arrays import Array, Ints
from shardfeed.errors import AccessError, DataError, LimitError, UnavailableError
from shardfeed.limits import MAX_CODE_BYTES
from shardfeed.transforms.code import PYTHON, Shown
from shardfeed.transforms.output_schema import Schema
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Code, Function
from shardfeed_services.worker.transforms.plugins.processes import Ended, PluginProcess, PluginProcesses, Unfit
from shardfeed_services.worker.transforms.plugins.shared_arrays import Packed

RAISED = " raised an exception:\n"
"""In the cause of a bad sample, between a function's name and its traceback."""
_RUNNER = f"{__package__}.runner:answer"
_KEPT_BYTES = 4 * MAX_CODE_BYTES
_KEPT_SECONDS = 1800.0
_PLUGIN = "install the function on it and call that with Plugin"


class Unloadable(ValueError):
    """The function cannot be rebuilt on this worker, whatever the sample."""


class Functions:
    """Safe for threads. Their processes are not those of plugins, which a read-only token may use."""

    def __init__(self, allowed: bool) -> None:
        self.processes = PluginProcesses()
        self._allowed = allowed
        self._kept: dict[str, tuple[bytes, float]] = {}  # with the time of its last use, oldest first
        self._lock = threading.Lock()

    def check_allowed(self, instead: str = "") -> None:
        if not self._allowed:
            raise AccessError(f"this worker does not run code that is sent to it; start it with --allow-code{instead}")

    def put(self, pieces: Iterable[bytes]) -> str:
        """Keeps a serialized Code, and gives its digest."""
        self.check_allowed()
        data = bytearray()
        for piece in pieces:
            data += piece
            if len(data) > MAX_CODE_BYTES:
                raise LimitError(f"the code has more than {MAX_CODE_BYTES:,} bytes, which is the limit")
        try:
            python = Code.FromString(code := bytes(data)).python
        except DecodeError:
            raise ValueError("the pieces are not a Code message") from None
        if python != PYTHON:
            raise ValueError(
                f"the code was sent from {python or 'an unnamed Python'}, but this worker runs {PYTHON}; "
                "use the same version of Python on both"
            )
        digest = hashlib.sha256(code).hexdigest()
        with self._lock:
            self._kept.pop(digest, None)
            self._kept[digest] = code, time.monotonic()
        self.sweep()
        return digest

    def get(self, digest: str) -> bytes | None:
        with self._lock:
            if (found := self._kept.pop(digest, None)) is None:
                return None
            self._kept[digest] = found[0], time.monotonic()
            return found[0]

    def sweep(self) -> None:
        """Forgets code that is not in use, or for which there is no room. A client that needs it sends it again."""
        with self._lock:
            size = sum(len(code) for code, _ in self._kept.values())
            for digest, (code, used_at) in list(self._kept.items()):
                if size > _KEPT_BYTES or time.monotonic() - used_at > _KEPT_SECONDS:
                    size -= len(code)
                    del self._kept[digest]


class Returned(NamedTuple):
    """What a function made of some rows: each output's values for the `good` ones, and why each other one failed.

    A DataError makes a bad sample. Any other failure ends the read.
    """

    good: Sequence[int]
    outputs: list[Packed]
    failures: dict[int, Exception]


class FunctionCall:
    """A function as one stage calls it: with a dict of these fields if `is_map`, or else with one argument each."""

    def __init__(self, function: Function, given: Sequence[Schema], functions: Functions, is_map: bool) -> None:
        instead = "register the data's files" if function.HasField("items") else _PLUGIN
        functions.check_allowed(f", or {instead}")
        self._functions, self._is_map = functions, is_map
        self._name, self._digest = function.name, function.digest
        self._message = function.SerializeToString()
        self._inputs = [(schema.name, schema.kind, schema.given_as) for schema in given]

    def __call__(self, columns: Sequence[Packed | list[Array]], seeds: Ints) -> Iterator[Returned]:
        """Rows are counted from 0. Raises Shown if the function's outputs were not given."""

        def run(process: PluginProcess, rows: range) -> Returned:
            if len(rows) == len(seeds):
                return self._run(process, columns, seeds, rows)
            some = [(it.rows() if isinstance(it, Packed) else it)[rows.start : rows.stop] for it in columns]
            return self._run(process, some, seeds[rows.start : rows.stop], rows)

        for rows, outcome in self._functions.processes.share(run, len(seeds)):
            if isinstance(outcome, Ended):
                failure = ChildProcessError(f"{self._name} ended its process twice ({outcome.how})")
                yield Returned([], [], {rows[0]: failure})
            else:
                yield outcome

    def _run(
        self, process: PluginProcess, columns: Sequence[Packed | list[Array]], seeds: Ints, rows: range
    ) -> Returned:
        def ask(code: bytes | None) -> Any:
            (shared := process.shared).reach(0)
            tickets = list(map(shared.put_rows, columns))
            return process.ask(_RUNNER, self._message, code, self._is_map, self._inputs, tickets, shared.put(seeds))

        used = process.answered
        kind, *rest = ask(None)
        if kind == "missing":
            if (code := self._functions.get(self._digest)) is None:
                raise UnavailableError(f"this worker has just forgotten {self._name}; ask again")
            kind, *rest = ask(code)
        match kind:
            case "stale" if used:
                raise Unfit
            case "stale" | "refused":
                return Returned([], [], {rows[0]: Unloadable(f"{self._name} {rest[0]}")})
            case "shown":
                return Returned([], [], {rows[0]: Shown([ParseDict(field, Field()) for field in rest[0]])})
            case "disturbed":
                return Returned([], [], {rows[rest[0]]: UnavailableError(self._raised(rest[1]))})
            case "differs":
                return Returned([], [], {rows[rest[0]]: ValueError(f"{self._name} {rest[1]}")})
        failures: dict[int, Exception] = {rows[row]: DataError(self._raised(text)) for row, text in rest[1]}
        good = [row for row in rows if row not in failures] if failures else rows
        view = process.shared.view
        outputs = [Packed(view(data).copy(), view(shapes).astype(np.int64), len(good)) for data, shapes in rest[0]]
        return Returned(good, outputs, failures)

    def _raised(self, traceback: str) -> str:
        return f"{self._name}{RAISED}{traceback}"
