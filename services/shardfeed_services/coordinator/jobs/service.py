"""The Jobs service. Its specification is jobs.proto."""

from collections.abc import Callable

import grpc
import redis

from shardfeed.cluster.client import Cluster
from shardfeed.v1 import jobs_pb2 as pb
from shardfeed.v1 import jobs_pb2_grpc
from shardfeed.views.wire import references
from shardfeed_services.coordinator.jobs.membership import MAX_JOBS, Membership
from shardfeed_services.coordinator.jobs.record import Record
from shardfeed_services.coordinator.jobs.store import JobStore


class Jobs(jobs_pb2_grpc.JobsServicer):
    """`cluster` reads views and lengths as any client does."""

    def __init__(self, redis: redis.Redis, cluster: Callable[[], Cluster], max_jobs: int = MAX_JOBS) -> None:
        self.store = JobStore(redis)
        self.membership = Membership(self.store, cluster, max_jobs)
        self.record = Record(self.store, cluster)

    def add_to(self, server: grpc.Server) -> None:
        """Serves the calls of jobs.proto."""
        jobs_pb2_grpc.add_JobsServicer_to_server(self, server)

    def Join(self, request: pb.JoinRequest, context: object) -> pb.JoinReply:
        return self.membership.join(request)

    def GetEpochSeeds(self, request: pb.EpochSeedsRequest, context: object) -> pb.EpochSeeds:
        return self.membership.seeds(request)

    def Report(self, request: pb.ReportRequest, context: object) -> pb.ReportReply:
        return self.membership.report(request)

    def GetJob(self, request: pb.JobRef, context: object) -> pb.Job:
        job = self.store.get(request.name).job
        job.ranks_joined = self.store.ranks_joined(job)
        return job

    def GetEpoch(self, request: pb.EpochRef, context: object) -> pb.Epoch:
        stored = self.store.get(request.job)
        self.store.report(stored)
        return self.record.epoch(stored.job, request.epoch)

    def GetStep(self, request: pb.StepRequest, context: object) -> pb.Step:
        return self.record.step(request)

    def datasets_in_use(self) -> set[str]:
        """The ids of the datasets that running jobs read."""
        return {dataset for stored in self.record.running() for dataset in references(stored.job.view)[0]}

    def arrays_in_use(self) -> set[str]:
        """The digests of the arrays that running jobs refer to."""
        jobs = [stored.job for stored in self.record.running()]
        return {digest for job in jobs for digest in (*references(job.view)[1], job.order.weights) if digest}
