"""Reads rows from whichever workers can give them. A failed request is simply asked again: it has no side effects."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
import numpy as np

from shardfeed.arrays import Array, Ints, Seeds
from shardfeed.connection import Connection, Deadline
from shardfeed.errors import BusyError, LimitError, ShardfeedError, UnavailableError, from_rpc
from shardfeed.transport import forking
from shardfeed.transport.framing import read_method
from shardfeed.transport.routing import Peer, Table, pick_near, route
from shardfeed.transport.slots import SlotPool, slot_of
from shardfeed.v1.worker_pb2 import ReadReply, ReadRequest, ReadSpec

MAX_REQUEST_ROWS = 1 << 20
MAX_REPLY_BYTES = 1 << 30
# A worker that answers pings but not requests is passed over, if there is another, after this long or ten times the
# usual wait. The wait doubles with each retry, so work that is merely slow gets done.
_PATIENCE_SECONDS = 4.0
_FIRST_PATIENCE_SECONDS = 30.0
_RETRY_SECONDS = 0.05
_LAST_TRY_SECONDS = 1.0
_ADVICE = "check `shardfeed status`, and start a worker that sees these files"
# What another server says, if it has taken the port of a worker that died.
_STRANGE = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED)
_STRANGE_RETRIES = 8


@dataclass(frozen=True)
class Rows:
    """What to read. `places` says where each row belongs among those that the caller wants."""

    places: Ints
    ids: tuple[Ints, ...]
    seeds: Seeds | None = None
    windows: Ints | None = None  # rows x (start, length)

    def __getitem__(self, rows: Ints | slice) -> Rows:
        seeds = None if self.seeds is None else self.seeds[rows]
        windows = None if self.windows is None else self.windows[rows]
        return Rows(self.places[rows], tuple(ids[rows] for ids in self.ids), seeds, windows)


@dataclass(frozen=True)
class Part:
    """One worker's answer: the rows for `places`."""

    places: Ints
    reply: ReadReply
    data: Array


@dataclass(frozen=True, eq=False)
class InFlight:
    """A request whose answer is being waited for."""

    started: float  # by `time.monotonic`
    decodes: bool
    streams: bool  # its rows are to come in gRPC messages, not through shared memory


@dataclass
class Costs:
    """Totals over the requests that have ended. Times are summed over requests that ran at once."""

    shared_bytes: int = 0
    streamed_bytes: int = 0
    read_seconds: float = 0.0
    disk_seconds: float = 0.0
    decode_seconds: float = 0.0
    transfer_seconds: float = 0.0
    failovers: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)
    _flying: set[InFlight] = field(default_factory=set)

    def in_flight(self) -> list[InFlight]:
        """The requests that the totals do not count yet. It takes no lock."""
        return list(self._flying.copy())

    @contextmanager
    def flying(self, request: InFlight) -> Iterator[None]:
        """Lists a request as in flight."""
        self._flying.add(request)
        try:
            yield
        finally:
            self._flying.discard(request)


@dataclass
class _Call:
    """One request to one worker."""

    peer: Peer
    rows: Rows
    has_spare: bool
    steps: Sequence[int] = ()
    buffer: Array | None = None
    started: float = 0.0
    held_up: float = 0.0  # seconds for which its answer went unread, behind calls that failed
    replies: Iterator[tuple[ReadReply, Array]] = field(init=False)


class Reader:
    """Reads one spec, from any number of threads. `shared` lets workers write into slots of `pool`."""

    def __init__(
        self,
        connection: Connection,
        tables: Sequence[Table],
        spec: ReadSpec,
        pool: SlotPool,
        *,
        shared: bool,
        row_bytes: float,
        decodes: bool,
        timeout: float,
        costs: Costs,
    ) -> None:
        self._row_bytes = row_bytes  # as expected in a reply
        self._connection = connection
        self._tables = tables
        self._spec = spec
        self._pool = pool
        self._shared = shared
        self._decodes = decodes
        self._timeout = timeout
        self._costs = costs
        self._usual_seconds = _FIRST_PATIENCE_SECONDS / 10
        self._answered = False

    def read(self, rows: Rows, steps: Sequence[int], stop: threading.Event) -> list[Part]:
        """Parts that cover `rows`. A worker on this host that gives them all pads them too, by the sizes in `steps`."""
        parts: list[Part] = []
        waiting = [rows]
        began = time.monotonic()
        deadline = Deadline(self._timeout)
        retries = 0
        while waiting:
            rows, answered = waiting.pop(), len(parts)
            try:
                for table in self._tables:
                    table.refresh(deadline.left, urgent=retries > 0)
                calls = self._divide(rows, () if parts or waiting else steps, began, retries > 0)
            except UnavailableError as error:
                calls = []
                failures: list[tuple[Rows, Exception]] = [(rows, error.with_traceback(None))]  # or it holds itself
            else:
                patience = max(_PATIENCE_SECONDS, 10 * self._usual_seconds) * 2**retries
                limit = max(deadline.left, min(self._timeout, _LAST_TRY_SECONDS))
                with forking.calls:
                    failures = self._run(calls, parts, patience, limit, retries)
            if len(parts) > answered:
                deadline = Deadline(self._timeout)
            for rows, failure in failures:
                if isinstance(failure, LimitError) and len(rows.places) > 1:
                    waiting += [rows[: len(rows.places) // 2], rows[len(rows.places) // 2 :]]
                elif isinstance(failure, UnavailableError):
                    waiting.append(rows)
                else:
                    raise failure
            if unavailable := [each for each in failures if isinstance(each[1], UnavailableError)]:
                if deadline.passed():
                    rows, failure = unavailable[0]
                    subject = self._tables[0].describe(int(rows.ids[0][0])) if calls else "a batch"
                    notes = "".join(f". Note that on {table.conflict}" for table in self._tables if table.conflict)
                    raise UnavailableError(
                        f"could not read {subject} within timeout={self._timeout:g} s: {failure}; {_ADVICE}{notes}"
                    )
                if stop.wait(_RETRY_SECONDS if retries else 0):
                    raise ShardfeedError("the read was stopped")
                retries = min(retries + 1, 16)
        return parts

    def _divide(self, rows: Rows, steps: Sequence[int], began: float, retrying: bool) -> list[_Call]:
        """Decoded images go by shard even on this host, so that each worker caches only its own share."""
        count = len(rows.places)
        most = max(1, min(MAX_REQUEST_ROWS, int(MAX_REPLY_BYTES / 2 / self._row_bytes)))
        near = pick_near(self._tables) if self._shared and not (self._decodes or retrying) and count <= most else None
        if near:
            return [_Call(near, rows, len(self._tables[0].complete()) > 1, steps)]
        calls = []
        for peer, taken, has_spare in route(self._tables, rows.ids, began):
            if len(taken) == count <= most:
                return [_Call(peer, rows, has_spare, steps if self._shared and peer.near else ())]
            calls += [_Call(peer, rows[taken[at : at + most]], has_spare) for at in range(0, len(taken), most)]
        return calls

    def _run(
        self, calls: list[_Call], parts: list[Part], patience: float, limit: float, retries: int
    ) -> list[tuple[Rows, Exception]]:
        """Adds the answers to `parts`, and gives the rows that got none. Each worker has one call at a time."""
        failures: list[tuple[Rows, Exception]] = []
        while calls:
            now = list({call.peer.address: call for call in calls}.values())
            for call in now:
                request, address = self._request(call), call.peer.address
                timeout = min(patience, limit) if call.has_spare else limit
                call.started = time.monotonic()
                method = self._connection.stub(address, read_method)
                call.replies = method(request, timeout, self._connection.metadata(address))
            held_up = 0.0
            for call in now:
                call.held_up = held_up
                streams = call.buffer is None or not call.peer.near
                try:
                    with self._costs.flying(InFlight(call.started, self._decodes, streams)):
                        parts.append(self._accept(call))
                except grpc.RpcError as error:
                    failures.append((call.rows, self._fail(call, error, retries)))
                    held_up = time.monotonic() - call.started
            calls = [call for call in calls if not call.started]
        return failures

    def _request(self, call: _Call) -> ReadRequest:
        rows, offer = call.rows, None
        if self._shared and call.peer.shares_memory is not False:
            call.buffer = self._pool.lease(min(MAX_REPLY_BYTES, int(1.5 * self._row_bytes * len(rows.places)) + 4096))
            slot = slot_of(call.buffer)
            assert slot
            slot.hold()
            offer = slot.offer
        return ReadRequest(
            spec=self._spec,
            ids=[ids.tobytes() for ids in rows.ids],
            seeds=None if rows.seeds is None else rows.seeds.tobytes(),
            windows=None if rows.windows is None else rows.windows.tobytes(),
            steps=call.steps,
            slot=offer,
        )

    def _accept(self, call: _Call) -> Part:
        data: Array = np.empty(0, np.uint8)
        streamed = 0
        for reply, piece in call.replies:
            if len(piece) == reply.size:
                data = piece
            elif len(piece):
                data = data if streamed else self._pool.lease(reply.size)[: reply.size]
                data[streamed : streamed + len(piece)] = piece
            streamed += len(piece)
        seconds = max(0.0, time.monotonic() - call.started - call.held_up)
        if slot := slot_of(call.buffer):
            slot.answered()
            call.peer.shares_memory = reply.slot_open
            if call.buffer is not None and streamed < reply.size:
                data = call.buffer[: reply.size]
        if not reply.bad:
            # It rises at once and falls slowly: a slot that is too small costs far more than one that is too large.
            row_bytes = max(1.0, reply.size / len(call.rows.places))
            self._row_bytes = max(row_bytes, 0.75 * self._row_bytes + 0.25 * row_bytes)
        self._answered = True
        self._usual_seconds = 0.5 * (self._usual_seconds + seconds)
        costs = self._costs
        with costs.lock:
            costs.streamed_bytes += streamed
            costs.shared_bytes += reply.size - streamed
            costs.read_seconds += reply.read_seconds
            costs.disk_seconds += reply.disk_seconds
            costs.decode_seconds += reply.decode_seconds
            costs.transfer_seconds += max(0.0, seconds - reply.read_seconds - reply.decode_seconds)
        return Part(call.rows.places, reply, data)

    def _fail(self, call: _Call, error: grpc.RpcError, retries: int) -> Exception:
        failure = from_rpc(error, call.peer.address)
        if error.code() in _STRANGE:
            # It is final only if no worker has ever taken this token, and the others have had their turn.
            final = not self._answered and retries >= _STRANGE_RETRIES
            failure = (type(failure) if final else UnavailableError)(f"{call.peer.address}: {error.details()}")
        seconds = time.monotonic() - call.started
        # A deadline also ends a call whose answer has come but is unread, which is no fault of that worker's.
        unheard = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED and call.held_up > seconds / 2
        if isinstance(failure, UnavailableError) and not unheard:
            call.peer.rest(seconds)
            with self._costs.lock:
                self._costs.failovers += not isinstance(failure, BusyError)
        return failure
