"""Asks every worker what an origin matches, and makes sure that no worker which is away could add to it."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from shardfeed.cluster.connection import Connection
from shardfeed.errors import AccessError, ConflictError, NotFoundError, UnavailableError
from shardfeed.v1.catalog_pb2 import SourceList
from shardfeed.v1.catalog_pb2_grpc import CatalogStub
from shardfeed.v1.dataset_pb2 import Origin, Progress, Source
from shardfeed_services.coordinator.store.clock import Timing
from shardfeed_services.coordinator.store.naming import fixed_part, list_some
from shardfeed_services.coordinator.store.workers import Worker, Workers
from shardfeed_services.merging import natural_key

# Listing, scanning and preparing take as long as the data is large. Pings notice a dead worker much sooner.
WORK_SECONDS = 24 * 3600.0
POLL_SECONDS = 0.05

Report = Callable[[Progress], None]


@dataclass
class Survey:
    """What the workers found."""

    workers: dict[str, Worker]  # those that could look, whether or not they found anything
    copies: dict[str, dict[str, Source]] = field(default_factory=dict)  # by path, in natural order; then by worker
    paths: set[str] = field(default_factory=set)  # the origin's paths, resolved


def survey(origin: Origin, workers: Workers, connection: Connection, timing: Timing, report: Report) -> Survey:
    """The union of what all workers find. It waits for a first worker, and for a needed one that has just gone."""
    waiting_since = None
    answers: dict[tuple[str, str], SourceList | Exception] = {}  # by worker id and instance

    def ask(worker: Worker) -> None:
        try:
            answers[worker.id, worker.instance] = _list(worker, origin, connection)
        except (NotFoundError, AccessError) as error:
            answers[worker.id, worker.instance] = error
        except UnavailableError:
            pass

    report(Progress(activity="Looking for files"))
    while True:
        known = workers.all()
        with ThreadPoolExecutor(64, "survey") as pool:
            list(pool.map(ask, [it for it in known if it.up and (it.id, it.instance) not in answers]))
        heard = [(it, answers[it.id, it.instance]) for it in known if it.up and (it.id, it.instance) in answers]
        found = _union(heard)
        needed = [it for it in known if it.id not in found.workers and could_add(it, origin.paths, found)]
        for worker in needed:
            if isinstance(refusal := answers.get((worker.id, worker.instance)), AccessError):
                raise AccessError(f"worker {worker.id}: {refusal}")
        if heard and not needed:
            if not found.copies:
                raise _nothing_found(origin, heard)
            _refuse_missing([(it, answer) for it, answer in heard if isinstance(answer, SourceList)])
            return found
        waiting_since = waiting_since or time.monotonic()
        waited = time.monotonic() - waiting_since > timing.patience
        for worker in needed:
            if heard and (waited or worker.silent_seconds > timing.patience):
                raise ConflictError(
                    f"worker {worker.id} (storage {worker.storage}, roots {list_some(worker.roots)}) "
                    f"is away and may hold files of {list_some(list(origin.paths))} that no other worker sees, so "
                    "the dataset could come out smaller; start it again, or forget it: "
                    f"DELETE /v1/workers/{worker.id}"
                )
        if waited:
            away = f" ({list_some([it.id for it in known])} did not answer)" if known else ""
            raise UnavailableError(f"no worker is running{away}; start one with `shardfeed worker`")
        report(Progress(activity=f"Waiting for worker {needed[0].id}" if needed else "Waiting for a worker"))
        time.sleep(POLL_SECONDS)


def could_add(away: Worker, patterns: Sequence[str], found: Survey) -> bool:
    """Whether a worker that could not look may have a file that matches and that the others do not see."""
    others = [it for it in found.workers.values() if it.storage == away.storage]
    regions = []
    for pattern in {*patterns, *found.paths}:
        if not posixpath.isabs(pattern):  # it is looked up under each root, so only the same root stands in
            if any(all(root not in it.roots for it in others) for root in away.roots):
                return True
        elif posixpath.normpath(pattern) not in found.copies:  # a path that is a source has nothing more to it
            regions += _regions(away, pattern)
    return any(not any(it.reads(away.storage, region) for it in others) for region in regions)


def _regions(worker: Worker, pattern: str) -> list[str]:
    """The parts of a worker's roots in which a pattern can match."""
    if not posixpath.isabs(pattern):
        return worker.roots
    start = PurePosixPath(posixpath.normpath(fixed_part(pattern)))
    above = [str(start) for root in worker.roots if start.is_relative_to(root)]
    return above + [root for root in worker.roots if PurePosixPath(root).is_relative_to(start)]


def _list(worker: Worker, origin: Origin, connection: Connection) -> SourceList:
    """A list of paths may span the roots of several workers. Those beyond this one's count as missing there."""
    try:
        with connection.at(worker.address, CatalogStub) as stub:
            answer: SourceList = stub.ListSources(origin, timeout=WORK_SECONDS)
    except AccessError:
        beyond = {path for path in origin.paths if not _regions(worker, path)}
        if not beyond or not (within := [path for path in origin.paths if path not in beyond]):
            raise
        answer = _list(worker, Origin(paths=within, format=origin.format, options=origin.options), connection)
        answer.missing.extend(beyond)
    return answer


def _refuse_missing(answers: Sequence[tuple[Worker, SourceList]]) -> None:
    """Refuses a path that no worker has, such as one shard of a numbered set."""
    lacking = {path for _, answer in answers for path in answer.missing}
    for worker, answer in answers:
        missing = set(answer.missing)
        # Of paths beyond its roots it names only what was typed, not what the braces in that stand for.
        beyond = tuple(fixed_part(path) for path in missing if "{" in path)
        lacking = {it for it in lacking if it in missing or (it.startswith(beyond) and not _regions(worker, it))}
    if lacking:
        raise NotFoundError(
            f"no worker has {list_some(sorted(lacking, key=natural_key))} under its roots; "
            "check the path, or start the worker that holds it"
        )


def _union(heard: Sequence[tuple[Worker, SourceList | Exception]]) -> Survey:
    found = Survey({worker.id: worker for worker, answer in heard if not isinstance(answer, AccessError)})
    for worker, answer in heard:
        if isinstance(answer, SourceList):
            found.paths.update(answer.paths)
            for source in answer.sources:
                found.copies.setdefault(source.path, {})[worker.id] = source
    found.copies = {path: found.copies[path] for path in sorted(found.copies, key=natural_key)}
    return found


def _nothing_found(origin: Origin, heard: Sequence[tuple[Worker, SourceList | Exception]]) -> Exception:
    """A worker that may look there and finds nothing says more than one that may not look."""
    errors = sorted((it for _, it in heard if isinstance(it, Exception)), key=lambda it: isinstance(it, AccessError))
    return errors[0] if errors else NotFoundError(f"{list_some(list(origin.paths))} matches nothing on any worker")
