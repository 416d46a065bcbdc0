"""Sends functions straight to the workers that ask for them."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Iterable

from shardfeed.cluster.connection import Connection
from shardfeed.transforms.code import held
from shardfeed.transforms.sample import functions_of
from shardfeed.v1.transform_pb2 import Transform
from shardfeed.v1.worker_pb2 import CodePiece
from shardfeed.v1.worker_pb2_grpc import WorkerStub

_PIECE_BYTES = 1 << 20


class CodeSender:
    """Holds the functions of some stages. Safe for threads."""

    def __init__(self, connection: Connection, stages: Iterable[Transform]) -> None:
        self._connection = connection
        self.codes = {function.digest: held(function.digest) for function in functions_of(stages)}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._sent: dict[tuple[str, str], float] = {}

    def send(self, address: str, digests: Iterable[str], asked_at: float, timeout: float) -> None:
        """Gives a worker what it lacked when it was asked at that time, unless another thread has done so since."""
        with self._locks[address], self._connection.at(address, WorkerStub) as worker:
            for digest in digests:
                if self._sent.get((address, digest), 0.0) <= asked_at:
                    data = self.codes[digest].data
                    starts = range(0, len(data), _PIECE_BYTES)
                    worker.PutCode((CodePiece(data=data[at : at + _PIECE_BYTES]) for at in starts), timeout)
                    self._sent[address, digest] = time.monotonic()
