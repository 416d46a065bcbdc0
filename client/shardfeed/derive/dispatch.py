"""Shares out the pieces that no worker has yet, and records them all as a dataset."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty

from shardfeed.cluster.client import Cluster
from shardfeed.cluster.connection import DEFAULT_TIMEOUT_SECONDS, Deadline
from shardfeed.errors import AccessError, NotFoundError, UnavailableError
from shardfeed.progress import progress_bar
from shardfeed.schema.pieces import piece_name
from shardfeed.v1.dataset_pb2 import Dataset, Progress, Source
from shardfeed.v1.pieces_pb2 import PieceNames
from shardfeed.v1.pieces_pb2_grpc import PiecesStub

# With two at a time, a worker computes one piece while it reads or stores another.
_LANES = 2
_NAMES_AT_ONCE = 1000
_NEWS_SECONDS = 0.1


class Piece(NamedTuple):
    """`rows` positions of a view, from `start`."""

    name: str
    start: int
    rows: int


type Maker = Callable[[str, Piece], Iterable[int | Source]]
"""Has the worker at an address make a piece. It gives the rows that are done a few times a second, then the piece."""


def make_dataset(cluster: Cluster, stem: str, pieces: Sequence[Piece], make: Maker, activity: str) -> Dataset:
    """The dataset of these pieces. It is named `stem` and a hash, so that it is never another's next version."""
    sources = _Dispatch(cluster, pieces, make).run(activity)
    suffix = piece_name([(source.stamp, source.fingerprint) for source in sources])[:12]
    return cluster.record_pieces(f"{stem[-180:]}-{suffix}", sources)


def worker_addresses(cluster: Cluster) -> list[str]:
    """Those of the live workers that are not drained."""
    return [worker.address for worker in cluster.call("ListWorkers", Empty()).workers]


class _Dispatch:
    """Each worker begins with its own share, the same in every rank that asks, and then takes what others have left."""

    def __init__(self, cluster: Cluster, pieces: Sequence[Piece], make: Maker) -> None:
        self._cluster, self._make = cluster, make
        self._names = [piece.name for piece in pieces]
        self._pieces = {piece.name: piece for piece in pieces}
        self._made: dict[str, tuple[str, Source]] = {}
        self._rows_done: dict[str, int] = {}
        self._queues: dict[str, Iterator[Piece]] = {}
        self._taken: set[str] = set()
        self._declined: set[tuple[str, str]] = set()
        self._setbacks: dict[str, Exception] = {}
        self._lock, self._stop = threading.Lock(), threading.Event()

    def run(self, activity: str) -> list[Source]:
        """Goes round until live workers have every piece. It gives up after a timeout in which none was made."""
        deadline, most = Deadline(DEFAULT_TIMEOUT_SECONDS), 0
        total = sum(piece.rows for piece in self._pieces.values())
        with progress_bar() as show:
            while missing := self._find(workers := worker_addresses(self._cluster)):
                able = [it for it in workers if not isinstance(self._setbacks.get(it), AccessError)]
                # A worker that was lost may come back, and be the only one that runs code.
                cause = next((it for it in self._setbacks.values() if not isinstance(it, AccessError)), None)
                if workers and not able and not cause:
                    raise self._setbacks[workers[0]]
                if deadline.passed():
                    raise UnavailableError(
                        f"no worker made a piece within {DEFAULT_TIMEOUT_SECONDS:g} s ({cause or 'none is running'}); "
                        "check `shardfeed status` and try again, which keeps the pieces that are done"
                    )
                self._queues = {it: chain(missing[at :: len(able)], reversed(missing)) for at, it in enumerate(able)}
                self._taken.clear()
                self._work(lambda: show(Progress(activity=activity, done=self._progress(), total=total)))
                if len(self._made) > most:
                    deadline, most = Deadline(DEFAULT_TIMEOUT_SECONDS), len(self._made)
                else:
                    self._declined.clear()
                    time.sleep(_NEWS_SECONDS)
        return [self._made[name][1] for name in self._names]

    def _find(self, workers: Sequence[str]) -> list[Piece]:
        """The pieces that are still to be made. What a worker made counts only while it answers."""

        def ask(address: str) -> list[tuple[str, Source]]:
            names = [name for name in self._pieces if self._made.get(name, ("",))[0] not in sound]
            found: list[Source] = []
            with suppress(UnavailableError), self._cluster.connection.at(address, PiecesStub) as stub:
                for start in range(0, len(names), _NAMES_AT_ONCE):
                    asked = PieceNames(names=names[start : start + _NAMES_AT_ONCE])
                    found += stub.Find(asked, DEFAULT_TIMEOUT_SECONDS).pieces
            return [(address, source) for source in found]

        sound = set(workers).difference(self._setbacks)
        with ThreadPoolExecutor(64, "shardfeed-find") as pool:
            found = {it[1].stamp: it for answer in reversed(list(pool.map(ask, workers))) for it in answer}
        self._made = {name: it for name, it in self._made.items() if it[0] in sound} | found
        self._rows_done = {name: self._pieces[name].rows for name in self._made}
        return [piece for name, piece in self._pieces.items() if name not in self._made]

    def _work(self, report: Callable[[], None]) -> None:
        with ThreadPoolExecutor(_LANES * len(self._queues) or 1, "shardfeed-derive") as pool:
            lanes: set[Any] = {pool.submit(self._lane, address) for address in [*self._queues] * _LANES}
            try:
                while lanes:
                    report()
                    ended, lanes = wait(lanes, _NEWS_SECONDS, FIRST_EXCEPTION)
                    for lane in ended:
                        lane.result()
            except BaseException:
                self._stop.set()
                raise

    def _lane(self, address: str) -> None:
        while piece := self._take(address):
            try:
                for news in self._make(address, piece):
                    if self._stop.is_set():
                        return
                    if isinstance(news, Source):
                        self._made[piece.name] = address, news
                    self._rows_done[piece.name] = piece.rows if isinstance(news, Source) else news
            except (AccessError, NotFoundError, UnavailableError) as error:
                with self._lock:
                    self._setbacks[address] = error
                    self._declined.add((address, piece.name))
                    self._taken.remove(piece.name)
                if not isinstance(error, NotFoundError):  # which is about this piece alone
                    return

    def _take(self, address: str) -> Piece | None:
        with self._lock:
            for piece in () if self._stop.is_set() else self._queues[address]:
                if piece.name not in self._taken and (address, piece.name) not in self._declined:
                    self._taken.add(piece.name)
                    return piece
        return None

    def _progress(self) -> int:
        return sum(self._rows_done.copy().values())
