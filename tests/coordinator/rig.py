"""Real Redis and real coordinators, with scripted workers whose files are entries in a dict."""

import fnmatch
import queue
import secrets
import threading
from contextlib import ExitStack, closing

import httpx
import redis

from shardfeed.cluster.connection import Connection
from shardfeed.errors import AccessError, BusyError, DataError, NotFoundError
from shardfeed.v1 import coordinator_pb2 as pb
from shardfeed.v1 import jobs_pb2
from shardfeed.v1.catalog_pb2 import Holding, ScanReply, SourceList
from shardfeed.v1.catalog_pb2_grpc import CatalogServicer, add_CatalogServicer_to_server
from shardfeed.v1.coordinator_pb2_grpc import CoordinatorStub
from shardfeed.v1.dataset_pb2 import Field, Origin, Progress, Source
from shardfeed.v1.jobs_pb2_grpc import JobsStub
from shardfeed.v1.order_pb2 import Order
from shardfeed.v1.view_pb2 import View
from shardfeed_services.coordinator.server import run_coordinator
from shardfeed_services.coordinator.store.clock import Timing
from shardfeed_services.runtime.grpc_server import grpc_server
from shardfeed_services.runtime.settings import CoordinatorSettings, Security
from tests.support.cluster import ProcessCluster, wait_until

SECURITY = Security(token="admin-token", read_token="read-token")
# Scripted workers beat only when a test says so, so their leases must not lapse by themselves.
TIMING = Timing(lease=600, patience=60, recovery=0.3)


class Coordinator:
    """One coordinator on a thread, with a gRPC and an HTTP client."""

    def __init__(self, redis_url, timing=TIMING, split_ledger=None):
        settings = CoordinatorSettings(SECURITY, redis_url, port=0, http_port=0, split_ledger=split_ledger)
        told, self._stop = queue.Queue(), threading.Event()

        def run():
            try:
                run_coordinator(settings, lambda *addresses: told.put(addresses), self._stop, timing)
            except Exception as error:
                told.put(error)

        self._thread = threading.Thread(target=run)
        self._thread.start()
        if isinstance(news := told.get(timeout=120), Exception):
            raise news
        self.address, self.url = news[0], f"http://{news[1]}"
        self.connection = Connection([self.address], SECURITY.token)
        headers = {"Authorization": f"Bearer {SECURITY.token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def call(self, method, request, timeout=60):
        return self.connection.call(CoordinatorStub, method, request, timeout)

    def replies(self, path, name="", **options):
        origin = Origin(paths=[path] if isinstance(path, str) else path)
        origin.options.update(options)
        with self.connection.at(self.address, CoordinatorStub) as stub:
            yield from stub.Register(pb.RegisterRequest(origin=origin, name=name), timeout=120)

    def register(self, path, name="", **options):
        return list(self.replies(path, name, **options))[-1].dataset

    def routes(self, dataset, rank=0):
        """For each shard, the ids of the workers to ask."""
        routes = self.call("GetRoutes", pb.RoutesRequest(dataset=dataset.id, rank=rank))
        return [[routes.workers[at].id for at in route.workers] for route in routes.shards]

    def wait_until_ready(self, ready=True):
        wait_until(lambda: self.http.get("/readyz").is_success == ready, "the coordinator to notice Redis")

    def close(self):
        self.http.close()
        self.connection.close()
        self._stop.set()
        self._thread.join(60)


class ScriptedWorker(CatalogServicer):
    """Serves the Catalog service. A file's content is a string, with one sample for each character.

    A file whose content is None may not be opened, and one with a question mark is damaged.
    """

    def __init__(self, name, files, storage="shared", roots=("/data",)):
        self.name, self.files, self.storage, self.roots = name, files, storage, roots
        self.scanned = []
        self.busy = False
        self.may_scan = threading.Event()
        self.may_scan.set()
        self._server = ExitStack()
        self.start()

    def start(self):
        services = [lambda server: add_CatalogServicer_to_server(self, server)]
        self.address = self._server.enter_context(
            grpc_server("127.0.0.1", 0, SECURITY, services, grace_seconds=0)
        ).address
        self.instance = secrets.token_hex(4)
        self.datasets, self.holdings = {}, {}

    def close(self):
        self._server.close()
        self.may_scan.set()

    def beat(self, coordinator, **more):
        request = pb.HeartbeatRequest(
            id=self.name,
            address=self.address,
            roots=self.roots,
            storage=self.storage,
            holdings=list(self.holdings.values()),
            instance=self.instance,
            **more,
        )
        return coordinator.call("Heartbeat", request)

    def prepare(self, dataset):
        holding = Holding(dataset=dataset.id)
        for position, source in enumerate(dataset.sources):
            if self.files.get(source.path) == source.fingerprint:
                holding.sources.append(position)
            elif source.path in self.files:
                holding.conflicts.append(f"{source.path} differs")
        self.datasets[dataset.id], self.holdings[dataset.id] = dataset, holding
        return holding

    def ListSources(self, origin, _):
        if outside := [it for it in origin.paths if not it.startswith(tuple(self.roots))]:
            raise AccessError(f"{outside[0]} is outside the roots")
        matches = {pattern: fnmatch.filter(self.files, pattern) for pattern in origin.paths}
        paths = [path for found in matches.values() for path in found]
        if any(self.files[path] is None for path in paths):
            raise AccessError("permission denied")
        if not paths:
            raise NotFoundError(f"{origin.paths[0]} does not exist")
        sources = [Source(path=it, format="text", stamp=self.files[it]) for it in paths]
        return SourceList(sources=sources, paths=origin.paths, missing=[it for it in matches if not matches[it]])

    def ScanSource(self, request, _):
        if self.busy:
            raise BusyError("no room just now")
        path = request.source.path
        content = self.files[path]
        self.scanned.append(path)
        yield ScanReply(progress=Progress(activity="Reading", done=1, total=4))
        assert self.may_scan.wait(120)
        if "?" in content:
            raise DataError(f"{path} is truncated")
        fields = [Field(name="value", dtype="uint8", total_bytes=len(content))]
        source = Source(path=path, format="text", stamp=content, count=len(content), fields=fields, fingerprint=content)
        yield ScanReply(source=source)

    def Prepare(self, request, _):
        return self.prepare(request.dataset)


class Rig(ExitStack):
    """Closes all that it has started."""

    def __init__(self, folder):
        super().__init__()
        self.processes = self.enter_context(ProcessCluster(folder, []))
        self.processes.add_redis()
        self.db = self.enter_context(redis.Redis.from_url(self.processes.redis_url))

    def coordinator(self, **options):
        return self.enter_context(closing(Coordinator(**{"redis_url": self.processes.redis_url, **options})))

    def worker(self, coordinator, name, files, **options):
        worker = self.enter_context(closing(ScriptedWorker(name, files, **options)))
        worker.beat(coordinator)
        return worker


def report_job(connection, name, dataset_id, waits, bottleneck="decoding", **status):
    """Joins a rank for each share of time in `waits`, and reports once for each."""
    order = Order(batch_size=1, world_size=len(waits))
    for rank, wait in enumerate(waits):
        join = jobs_pb2.JoinRequest(name=name, view=View(dataset=dataset_id), order=order, rank=rank, member=f"m{rank}")
        ticket = connection.call(JobsStub, "Join", join).ticket
        limit = bottleneck if wait > 0.05 else "trainer"
        news = jobs_pb2.RankStatus(ticket=ticket, wait_share=wait, bottleneck=limit, **status)
        connection.call(JobsStub, "Report", jobs_pb2.ReportRequest(job=name, status=news))
