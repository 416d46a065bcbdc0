"""Decides what becomes of the rows that a worker did not give: who is asked next, and when a sample counts as bad.

| The worker says | Then |
|---|---|
| the index marks the sample bad | It is bad. Every worker has the same index. |
| its value cannot be decoded or transformed | One other worker is asked, if one is answering. |
| its file is changed, missing or unreadable | Every other live worker is asked, and waited for. |
| its storage failed, or it does not answer | The rows are asked for again, until the timeout. They are never bad. |
"""

from __future__ import annotations

import copy
import time
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.cluster.routes import Peer
from shardfeed.errors import AccessError, ConflictError, DataError, LimitError, UnavailableError
from shardfeed.transport.parts import AskedRows, Part
from shardfeed.v1.worker_pb2 import BadSample


@dataclass(frozen=True)
class PendingRows:
    """Rows that are still to be read. The workers in `asked` have found fault with each of them.

    They keep the caller's order, since a reply that has all the rows is used as it lies.
    """

    rows: AskedRows
    asked: frozenset[str] = frozenset()
    patient: bool = True  # whether a worker that is not answering is waited for
    error: Exception | None = None  # to raise if no worker is left

    def __getitem__(self, rows: Ints | list[int] | slice) -> PendingRows:
        return replace(self, rows=self.rows[np.array(rows) if isinstance(rows, list) else rows])


class Attempts:
    """The state of one read. It is over when `waiting` is empty: each row is then in `parts` or in `bad`."""

    def __init__(self, rows: AskedRows) -> None:
        self.began = time.monotonic()
        self.waiting = [PendingRows(rows)]
        self.parts: list[Part] = []
        self.bad: dict[int, str] = {}  # the cause, by place
        self.setbacks: list[tuple[AskedRows, str]] = []  # waiting rows that met a fault which may pass

    def rules_out(self, pending: PendingRows, peer: Peer) -> bool:
        """Whether this worker is not to be asked for these rows."""
        away = peer.failed_at > self.began or peer.rest_until > time.monotonic()
        return peer.address in pending.asked or (away and not pending.patient)

    def answered(self, pending: PendingRows, peer: Peer, answer: Part, difference: str) -> bool:
        """Takes a reply, and says whether the worker's storage failed.

        With a `difference`, the worker has other code than the loader's. Only its word on its files then counts.
        """
        faults: defaultdict[int, list[int]] = defaultdict(list)
        places = pending.rows.places
        for sample in sorted(answer.reply.bad, key=lambda sample: sample.row):
            faults[sample.fault].append(sample.row)
            if sample.fault != BadSample.STORAGE and not (difference and sample.fault == BadSample.VALUE):
                self.bad[int(places[sample.row])] = sample.message
        asked = pending.asked | {peer.address}
        if rows := faults[BadSample.FILE]:
            self.waiting.append(PendingRows(pending[rows].rows, asked))
        if (rows := faults[BadSample.VALUE]) and difference:
            self.retry(pending[rows], difference)
        elif rows and not pending.asked:
            self.waiting.append(PendingRows(pending[rows].rows, asked, patient=False))
        if rows := faults[BadSample.STORAGE]:
            cause = next(sample.message for sample in answer.reply.bad if sample.row == rows[0])
            self.retry(pending[rows], f"{peer.address}: {cause}")
        if answer.reply.bad:
            pending = pending[np.delete(np.arange(len(places)), [sample.row for sample in answer.reply.bad])]
        if len(pending.rows.places):
            self._take(pending, answer, difference)
        return bool(faults[BadSample.STORAGE])

    def failed(self, pending: PendingRows, peer: Peer, error: Exception) -> None:
        """Takes a failed request, or raises its error if that is final."""
        count, asked = len(pending.rows.places), pending.asked | {peer.address}
        if isinstance(error, UnavailableError):
            self.retry(pending, str(error))
        elif isinstance(error, LimitError | DataError) and count > 1:
            # A DataError does not say which rows it is about, and each copy may lack others.
            self.waiting += [pending[: count // 2], pending[count // 2 :]]
        elif isinstance(error, DataError):
            self.waiting.append(replace(pending, asked=asked, error=error))
        elif isinstance(error, ValueError | ConflictError | AccessError):  # the others may have a plugin, or take code
            self.waiting.append(PendingRows(pending.rows, asked, patient=False, error=error))
        else:
            raise copy.copy(error)  # its traceback would hold the original, and with it every buffer

    def retry(self, pending: PendingRows, cause: str) -> None:
        self.waiting.append(pending)
        self.setbacks.append((pending.rows, cause))

    def give_up(self, pending: PendingRows) -> None:
        """No worker is left to ask. Raises unless one of them has called these rows bad."""
        if pending.error and not self.bad.keys() >= set(pending.rows.places.tolist()):
            raise copy.copy(pending.error)

    def _take(self, pending: PendingRows, answer: Part, difference: str) -> None:
        if difference:
            self.retry(pending, difference)
        elif not answer.reply.blocks:
            self.retry(pending, "the reply had no rows")
        else:
            self.parts.append(Part(pending.rows.places, answer.reply, answer.data))
            for place in pending.rows.places.tolist() if pending.asked else ():
                self.bad.pop(place, None)
