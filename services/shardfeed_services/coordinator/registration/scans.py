"""Spreads the scans of a registration, and then its preparation, over the workers."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from shardfeed.cluster.connection import Connection
from shardfeed.errors import ConflictError, UnavailableError
from shardfeed.v1.catalog_pb2 import Holding, PrepareRequest, ScanRequest
from shardfeed.v1.catalog_pb2_grpc import CatalogStub
from shardfeed.v1.dataset_pb2 import Dataset, Origin, Progress, Source
from shardfeed_services.coordinator.registration.survey import WORK_SECONDS, Report, Survey
from shardfeed_services.coordinator.store.naming import list_some

_SCANS_PER_WORKER = 2


def scan(
    origin: Origin, found: Survey, known: Mapping[str, Source], connection: Connection, report: Report
) -> tuple[list[Source], list[str]]:
    """Scans each source but the `known` once, on whichever holder is free first. Also gives the workers that did."""
    queues = {name: deque[str]() for name in found.workers}
    for path, copies in found.copies.items():
        for name in () if path in known else copies:
            queues[name].append(path)
    lock, failed = threading.Lock(), threading.Event()
    scanners: dict[str, str] = {}
    scanned = dict(known)
    running: dict[str, float] = {}

    def take(name: str) -> str | None:
        with lock:
            while queues[name] and not failed.is_set():
                if (path := queues[name].popleft()) not in scanners:
                    scanners[path] = name
                    return path
        return None

    def advance(path: str, progress: Progress | None) -> None:
        with lock:
            running.pop(path, None)
            if progress is not None:
                running[path] = min(1.0, progress.done / progress.total) if progress.total else 0.0
            done, total = len(scanned) + sum(running.values()), len(found.copies)
            overall = Progress(activity=f"Scanning {total:,} sources", done=int(done * 100), total=total * 100)
            if total > 1 or progress is not None:
                report(progress if total == 1 and progress is not None else overall)

    def work(name: str) -> None:
        try:
            while path := take(name):
                with connection.at(found.workers[name].address, CatalogStub) as stub:
                    request = ScanRequest(source=found.copies[path][name], origin=origin)
                    for reply in stub.ScanSource(request, timeout=WORK_SECONDS):
                        if failed.is_set():
                            return
                        if reply.HasField("source"):
                            scanned[path] = reply.source
                        advance(path, None if path in scanned else reply.progress)
                if path not in scanned:
                    raise UnavailableError(f"worker {name} stopped while it scanned {path}")
        except Exception:
            failed.set()
            raise

    lanes = [name for name, queue in queues.items() if queue] * _SCANS_PER_WORKER
    with ThreadPoolExecutor(len(lanes) or 1, "scan") as pool:
        list(pool.map(work, lanes))
    return [scanned[path] for path in found.copies], list(dict.fromkeys(scanners.values()))


def prepare(
    dataset: Dataset,
    found: Survey,
    names: Collection[str],
    peers: Sequence[str],
    connection: Connection,
    registering: bool = True,
) -> dict[str, Holding]:
    """Has the workers `names` make a dataset readable, with indexes from `peers`."""

    def one(name: str) -> Holding:
        addresses = [found.workers[peer].address for peer in peers if peer != name]
        with connection.at(found.workers[name].address, CatalogStub) as stub:
            request = PrepareRequest(dataset=dataset, peers=addresses, registering=registering)
            holding: Holding = stub.Prepare(request, timeout=WORK_SECONDS)
        return holding

    with ThreadPoolExecutor(64, "prepare") as pool:
        return dict(zip(names, pool.map(one, names), strict=True))


def refuse_conflicts(holdings: dict[str, Holding]) -> dict[str, Holding]:
    """Gives them back, unless a worker's copy differs."""
    for name, holding in holdings.items():
        if holding.conflicts:
            agreeing = [other for other, it in holdings.items() if not it.conflicts]
            raise ConflictError(
                f"worker {name} has other content than {list_some(agreeing) or 'was scanned'} at the same path: "
                f"{list_some(list(holding.conflicts))}; make the copies equal, or remove one, and register again"
            )
    return holdings
