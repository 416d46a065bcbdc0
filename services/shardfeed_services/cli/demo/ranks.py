"""Two processes that each read their half of every step, and average their gradients over a pipe."""

from __future__ import annotations

import hashlib
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Generator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any

from shardfeed.cluster import connection
from shardfeed.errors import ShardfeedError
from shardfeed.feed import Feed
from shardfeed_services.cli.demo.data import CLASSES, SHAPE
from shardfeed_services.cli.demo.model import Model

RANKS = 2
_BATCH_SIZE = 64
_REPORT_SECONDS = 0.05


@dataclass(frozen=True)
class Exercise:
    """What both ranks are to do."""

    address: str
    token: str = field(repr=False)
    dataset: str
    epochs: int
    train: bool  # False only streams
    loader_options: dict[str, Any]


@dataclass
class Progress:
    """How far one rank has come in an epoch. The loss and the count of correct answers cover both ranks."""

    rank: int
    epoch: int
    steps: int
    step: int = 0
    samples: int = 0
    seconds: float = 0.0
    loss: float = 0.0
    correct: int = 0
    finished: bool = False
    weights_digest: str = ""


def run_ranks(exercise: Exercise) -> Generator[Progress, None, None]:
    """Starts the ranks and gives their progress. They end with the iterator, and by themselves if this process dies."""
    context = multiprocessing.get_context("spawn")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are too small to share out
    with ExitStack() as stack:
        running: list[Any] = []
        for rank, peer in enumerate(context.Pipe()):
            news, reports = context.Pipe(duplex=False)
            running.append(stack.enter_context(news))
            process = context.Process(target=_rank, args=(exercise, rank, peer, reports))
            with peer, reports:
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        while running:
            for source in wait(running):
                assert isinstance(source, Connection)
                try:
                    message = source.recv()
                except EOFError:
                    raise ShardfeedError("one of the demo's ranks ended before its work was done") from None
                if isinstance(message, Exception):
                    raise message
                if message is None:
                    running.remove(source)
                else:
                    yield message


def _rank(exercise: Exercise, rank: int, peer: Connection, reports: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):  # the other rank or the parent has gone
        try:
            _read(exercise, rank, peer, reports)
        except (ShardfeedError, ValueError) as error:
            reports.send(error)
        else:
            reports.send(None)


def _read(exercise: Exercise, rank: int, peer: Connection, reports: Connection) -> None:
    model = Model(math.prod(SHAPE), CLASSES)
    options = exercise.loader_options | {"rank": rank, "world_size": RANKS, "job": "demo"}
    with (
        Feed(connection.Connection([exercise.address], exercise.token)) as feed,
        feed.dataset(exercise.dataset).loader(_BATCH_SIZE, **options) as loader,
    ):
        _exchange(peer, rank, None)  # start together, so that no rank's clock counts the other's imports
        for epoch in range(exercise.epochs):
            progress, began = Progress(rank, epoch, len(loader)), time.perf_counter()
            for batch in loader:
                if exercise.train:
                    mine = model.backward(batch["image"], batch["label"])
                    both = mine + _exchange(peer, rank, mine)
                    model.step(both)
                    progress.loss += both.loss
                    progress.correct += both.correct
                progress.step += 1
                progress.samples += int(batch.valid.sum())
                if (seconds := time.perf_counter() - began) > progress.seconds + _REPORT_SECONDS:
                    progress.seconds = seconds
                    reports.send(progress)
            progress.seconds, progress.finished = time.perf_counter() - began, True
            progress.weights_digest = hashlib.sha256(model.weights.tobytes()).hexdigest()
            reports.send(progress)


def _exchange[T](peer: Connection, rank: int, mine: T) -> T:
    """Gives the other rank's value for this one's. They take turns, since a pipe holds only so much."""
    if rank == 0:
        peer.send(mine)
    theirs: T = peer.recv()
    if rank == 1:
        peer.send(mine)
    return theirs
