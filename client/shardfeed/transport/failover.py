"""Reads rows from whichever workers can give them. A failed request is simply asked again: it has no side effects."""

from __future__ import annotations

import functools
import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
import numpy as np

from shardfeed.arrays import Array
from shardfeed.cluster import fork_guard
from shardfeed.cluster.connection import Connection, Deadline
from shardfeed.cluster.routes import Peer, RouteTable, pick_near, route
from shardfeed.cluster.slots import SlotPool, slot_of
from shardfeed.errors import BusyError, DataError, ShardfeedError, UnavailableError, from_rpc
from shardfeed.limits import MAX_REPLY_BYTES, MAX_REQUEST_ROWS
from shardfeed.transforms.code import Shown
from shardfeed.transport.code import CodeSender
from shardfeed.transport.framing import read_method
from shardfeed.transport.makers import Makers, Versions
from shardfeed.transport.parts import AskedRows, Part
from shardfeed.transport.retries import Attempts, PendingRows
from shardfeed.v1.worker_pb2 import ReadReply, ReadRequest, ReadSpec

# A worker that answers pings but not requests is passed over, if there is another, after this long or ten times the
# usual wait. The wait doubles with each retry, so work that is merely slow gets done.
_PATIENCE_SECONDS = 4.0
_FIRST_PATIENCE_SECONDS = 30.0
_FIRST_BACKOFF_SECONDS = 0.025
_LONGEST_BACKOFF_SECONDS = 0.5
# A worker that has lately failed is not given long to say which code it has, and one that has just said is not asked.
_GLANCE_SECONDS = 0.25
_RECENT_SECONDS = 2.0
_LAST_TRY_SECONDS = 1.0
_QUIET_SECONDS = 10.0
_ADVICE = "check `shardfeed status`, and start a worker that sees these files"
# What another server says, if it has taken the port of a worker that died.
_STRANGE = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED)
_STRANGE_RETRIES = 8

log = logging.getLogger("shardfeed")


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
    pending: PendingRows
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
        tables: Sequence[RouteTable],
        spec: ReadSpec,
        pool: SlotPool,
        *,
        shared: bool,
        row_bytes: float,
        decodes: bool,
        timeout: float,
        costs: Costs,
        makers: Makers,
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
        self._makers = makers
        self._code = CodeSender(connection, spec.batch.transforms)
        self._usual_seconds = _FIRST_PATIENCE_SECONDS / 10
        self._answered = self._warned = False

    def read(self, rows: AskedRows, steps: Sequence[int], stop: threading.Event) -> tuple[list[Part], dict[int, str]]:
        """Parts that cover the good rows, and the cause for the place of each bad one.

        A worker on this host that gives all the rows pads them too, by the sizes in `steps`.
        """
        attempts = Attempts(rows)
        deadline = Deadline(self._timeout)
        retries = 0
        while attempts.waiting:
            pending, progress = attempts.waiting.pop(), (len(attempts.parts), len(attempts.bad))
            try:
                for table in self._tables:
                    table.refresh(deadline.left, urgent=retries > 0)
                calls = self._divide(
                    attempts, pending, steps if len(pending.rows.places) == len(rows.places) else (), retries > 0
                )
            except UnavailableError as error:
                calls = []
                attempts.retry(pending, str(error))
            patience = max(_PATIENCE_SECONDS, 10 * self._usual_seconds) * 2**retries
            limit = max(deadline.left, min(self._timeout, _LAST_TRY_SECONDS))
            with fork_guard.calls:
                outcomes = self._send(calls, patience, limit, retries)
            for call, outcome in outcomes:
                self._note(attempts, call, outcome)
            if (len(attempts.parts), len(attempts.bad)) != progress:
                deadline = Deadline(self._timeout)
            if attempts.setbacks:
                if deadline.passed():
                    within = f"within timeout={self._timeout:g} s"
                    raise UnavailableError(self._account(*attempts.setbacks[0], bool(calls), within))
                if self._timeout - deadline.left > _QUIET_SECONDS and not self._warned:
                    self._warned = True
                    log.warning("Still trying: %s", self._account(*attempts.setbacks[0], bool(calls), "so far"))
                backoff = min(_FIRST_BACKOFF_SECONDS * 2**retries, _LONGEST_BACKOFF_SECONDS, deadline.left)
                if stop.wait(backoff if retries else 0):
                    raise ShardfeedError("the read was stopped")
                retries = min(retries + 1, 16)
                attempts.setbacks.clear()
        return attempts.parts, attempts.bad

    def _note(self, attempts: Attempts, call: _Call, outcome: Part | Exception) -> None:
        if isinstance(outcome, Exception):
            attempts.failed(call.pending, call.peer, outcome)
            return
        if outcome.reply.shown:
            raise Shown(outcome.reply.shown)
        if outcome.reply.missing_code:
            self._send_code(attempts, call, outcome.reply.missing_code)
            return
        difference = self._difference(call.peer, outcome.reply)
        storage_failed = attempts.answered(call.pending, call.peer, outcome, difference)
        if difference or storage_failed:
            self._pass_over(call.peer, math.inf if difference else time.monotonic() - call.started)

    def _send_code(self, attempts: Attempts, call: _Call, digests: Sequence[str]) -> None:
        try:
            self._code.send(call.peer.address, digests, call.started, self._timeout)
        except (ShardfeedError, ValueError) as error:
            attempts.failed(call.pending, call.peer, error)
        else:
            attempts.waiting.append(call.pending)

    def _account(self, rows: AskedRows, cause: str, routed: bool, when: str) -> str:
        subject = self._tables[0].describe(int(rows.ids[0][0])) if routed else "a batch"
        notes = [f"on {table.conflict}" for table in self._tables if table.conflict]
        if self._makers.last_difference not in cause:
            notes.append(self._makers.last_difference)
        if self._code.codes and "Deadline" in cause:
            names = ", ".join(code.name for code in self._code.codes.values())
            notes.append(f"the workers run {names} for these rows, which may hang, or need a longer timeout")
        return ". Note that ".join([f"could not read {subject} {when}: {cause}; {_ADVICE}", *notes])

    def _divide(self, attempts: Attempts, pending: PendingRows, steps: Sequence[int], retrying: bool) -> list[_Call]:
        """Decoded images go by shard even on this host, so that each worker caches only its own share."""
        count = len(pending.rows.places)
        most = max(1, min(MAX_REQUEST_ROWS, int(MAX_REPLY_BYTES / 2 / self._row_bytes)))
        anywhere = self._shared and not (self._decodes or retrying or pending.asked) and count <= most
        if anywhere and (near := pick_near(self._tables)):
            return [_Call(near, pending, len(self._tables[0].complete()) > 1, steps)]
        calls = []
        ruled_out = functools.partial(attempts.rules_out, pending) if pending.asked else None
        for peer, taken, has_spare in route(self._tables, pending.rows.ids, attempts.began, ruled_out):
            has_spare |= not pending.patient
            if peer is None:
                attempts.give_up(pending[taken])
            elif len(taken) == count <= most:
                calls.append(_Call(peer, pending, has_spare, steps if self._shared and peer.near else ()))
            else:
                calls += [_Call(peer, pending[taken[at : at + most]], has_spare) for at in range(0, len(taken), most)]
        return calls

    def _send(
        self, calls: list[_Call], patience: float, limit: float, retries: int
    ) -> list[tuple[_Call, Part | Exception]]:
        """Each call with its answer or its error. Each worker has one call at a time."""
        outcomes: list[tuple[_Call, Part | Exception]] = []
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
                        outcomes.append((call, self._accept(call)))
                except grpc.RpcError as error:
                    outcomes.append((call, self._fail(call, error, retries)))
                    held_up = time.monotonic() - call.started
            calls = [call for call in calls if not call.started]
        return outcomes

    def _request(self, call: _Call) -> ReadRequest:
        rows, offer = call.pending.rows, None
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
            if reply.blocks:  # a worker that asks for code or shows a function's fields has not tried the slot
                call.peer.shares_memory = reply.slot_open
            if call.buffer is not None and streamed < reply.size:
                data = call.buffer[: reply.size]
        if reply.blocks:
            # It rises at once and falls slowly: a slot that is too small costs far more than one that is too large.
            row_bytes = max(1.0, reply.size / (len(call.pending.rows.places) - len(reply.bad)))
            self._row_bytes = max(row_bytes, 0.75 * self._row_bytes + 0.25 * row_bytes)
        self._answered = True
        if not reply.missing_code:
            self._usual_seconds = 0.5 * (self._usual_seconds + seconds)
        costs = self._costs
        with costs.lock:
            costs.streamed_bytes += streamed
            costs.shared_bytes += reply.size - streamed
            costs.read_seconds += reply.read_seconds
            costs.disk_seconds += reply.disk_seconds
            costs.decode_seconds += reply.decode_seconds
            costs.transfer_seconds += max(0.0, seconds - reply.read_seconds - reply.decode_seconds)
        return Part(call.pending.rows.places, reply, data)

    def _fail(self, call: _Call, error: grpc.RpcError, retries: int) -> Exception:
        failure = from_rpc(error, call.peer.address)
        if error.code() in _STRANGE:
            # It is final only if no worker has ever taken this token, and the others have had their turn.
            final = not self._answered and retries >= _STRANGE_RETRIES
            failure = (type(failure) if final else UnavailableError)(f"{call.peer.address}: {error.details()}")
        seconds = time.monotonic() - call.started
        # A deadline also ends a call whose answer has come but is unread, which is no fault of that worker's.
        unheard = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED and call.held_up > seconds / 2
        if isinstance(failure, UnavailableError | DataError) and not unheard:
            self._pass_over(call.peer, seconds, counts=not isinstance(failure, BusyError | DataError))
        return failure

    def _pass_over(self, peer: Peer, wasted_seconds: float, counts: bool = True) -> None:
        peer.rest(wasted_seconds)
        with self._costs.lock:
            self._costs.failovers += counts

    def _difference(self, peer: Peer, reply: ReadReply) -> str:
        """Why the reply's values must not be used, or nothing."""
        if not reply.makers:
            return ""
        versions = dict(reply.makers)
        peer.makers = versions, time.monotonic()
        return self._makers.difference(peer.address, versions, functools.partial(self._survey, versions))

    def _survey(self, known: Versions) -> dict[str, Versions]:
        """Asks the usual workers, all at once, what would make their values. One that fails to answer is left out."""
        now, request = time.monotonic(), ReadRequest(spec=self._spec, makers_only=True)
        peers = {peer.address: peer for table in self._tables for peer in table.usual()}
        calls, found = [], dict[str, Versions]()
        with fork_guard.calls:
            for address, peer in peers.items():
                if not (peer.makers and peer.makers[0] == known and now - peer.makers[1] < _RECENT_SECONDS):
                    timeout = _GLANCE_SECONDS if peer.rest_until > now else min(self._timeout, _PATIENCE_SECONDS)
                    method = self._connection.stub(address, read_method)
                    calls.append((peer, method(request, timeout, self._connection.metadata(address))))
            for peer, replies in calls:
                began = time.monotonic()
                try:
                    [(reply, _)] = replies
                except grpc.RpcError as error:
                    if isinstance(from_rpc(error, peer.address), UnavailableError) and peer.rest_until <= now:
                        peer.rest(time.monotonic() - began)
                else:
                    found[peer.address] = dict(reply.makers)
                    peer.makers = found[peer.address], now
        return found
