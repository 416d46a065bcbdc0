"""The record of a job over REST and gRPC, and its bounds."""

from itertools import islice

import grpc
import httpx
import numpy as np
import pytest
import redis

import shardfeed
from shardfeed.errors import LimitError
from shardfeed.v1 import coordinator_pb2, coordinator_pb2_grpc, jobs_pb2_grpc, order_pb2
from shardfeed.v1 import jobs_pb2 as pb
from shardfeed_services.coordinator.jobs.service import Jobs
from shardfeed_services.coordinator.rest.describe import current_jobs
from tests.support.cluster import wait_until
from tests.support.corpus import Corpus


@pytest.fixture
def corpus(numbers_file, name):
    """Makes data under the cluster's root."""
    (folder := numbers_file.parent / name).mkdir()
    return Corpus(folder, np.random.default_rng(0))


@pytest.fixture
def rest(cluster):
    headers = {"Authorization": f"Bearer {cluster.token}"}
    base = f"http://{cluster.coordinators[0].http_address}"
    with httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def call(cluster, numbers):
    """Calls with stock stubs and the read-only token."""
    with grpc.insecure_channel(cluster.address, [("grpc.enable_http_proxy", 0)]) as channel:
        stubs = vars(coordinator_pb2_grpc.CoordinatorStub(channel)) | vars(jobs_pb2_grpc.JobsStub(channel))
        metadata = [("authorization", f"Bearer {cluster.read_token}")]
        yield lambda method, request: stubs[method](request, metadata=metadata, timeout=60)


@pytest.fixture
def request_for(call, name):
    view = call("Lookup", coordinator_pb2.LookupRequest(name="numbers"))

    def make(world_size=2, batch_size=4, seed=0, name=name, **more):
        order = order_pb2.Order(batch_size=batch_size, world_size=world_size, seed=seed)
        return pb.JoinRequest(name=name, view=view, order=order, **more)

    return make


@pytest.mark.parametrize(
    ("last_batch", "counts"), [("partial", (101, 0, 0)), ("fill", (101, 7, 0)), ("drop", (96, 0, 5))]
)
def test_an_epochs_report_counts_what_the_ranks_got(numbers, name, cluster, last_batch, counts):
    for rank in range(3):
        with numbers.loader(4, rank=rank, world_size=3, job=name, last_batch=last_batch, epoch=0) as loader:
            list(loader)
        wait_until(lambda rank=rank: cluster.get(f"/v1/jobs/{name}")["ranks"][rank]["state"] == "left")
        report = cluster.get(f"/v1/jobs/{name}/epochs/0")
        assert (report["behind"], report["finished"]) == (list(range(rank + 1, 3)), rank == 2)
    assert (report["delivered"], report["filler"], report["dropped"]) == counts
    job = cluster.get(f"/v1/jobs/{name}")
    assert (job["delivered"], job["running"], job["step"]) == (counts[0], False, job["steps"])


@pytest.mark.parametrize("kind", ["selection", "mix"])
def test_any_step_gives_the_ids_that_the_ranks_get(numbers, name, cluster, call, kind):
    view = numbers.select(list(range(100, 0, -3)))
    if kind == "mix":
        view = shardfeed.mix([view, numbers[:9]], [3, 1], by="samples")
    loaders = [view.loader(5, rank=r, world_size=2, job=name, seed=None, epoch=9000, last_batch="fill") for r in (0, 1)]
    loaders[0].peek()
    path = f"/v1/jobs/{name}/epochs/9000/steps"
    foretold = [cluster.get(f"{path}/{step}")["ranks"] for step in range(len(loaders[0]))]
    for rank, loader in enumerate(loaders):
        for step, batch in zip(foretold, loader, strict=True):
            got = {key: getattr(batch, key).tolist() for key in ("ids", "positions", "valid")}
            assert got == {key: step[rank][key] for key in got}
    over_grpc = call("GetStep", pb.StepRequest(job=name, epoch=9000, step=1))
    assert [list(rank.ids) for rank in over_grpc.ranks] == [rank["ids"] for rank in foretold[1]]


def test_a_client_with_only_the_proto_joins_with_one_call(call, request_for, numbers, name, cluster):
    reply = call("Join", request_for(seed=3))
    assert reply.epoch_seeds[7] == call("GetEpoch", pb.EpochRef(job=name, epoch=7)).seed
    assert reply.epoch_seeds[7] == cluster.get(f"/v1/jobs/{name}/epochs/7")["seed"]
    with pytest.raises(grpc.RpcError, match="seed is 4 on rank 1 and 3 in the job"):
        call("Join", request_for(seed=4, rank=1))
    with numbers.loader(4, rank=1, world_size=2, seed=3, job=name, epoch=0) as loader:
        assert loader.peek().ids.tolist() == list(call("GetStep", pb.StepRequest(job=name)).ranks[1].ids)


@pytest.mark.parametrize(
    "fault", [{"name": ""}, {"name": "a/b"}, {"rank": 2}, {"world_size": 0}, {"batch_size": 0}, {"world_size": 2**20}]
)
def test_a_wrong_join_is_refused(call, request_for, fault):
    with pytest.raises(grpc.RpcError) as refusal:
        call("Join", request_for(**fault))
    assert refusal.value.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.OUT_OF_RANGE)


def test_rest_refuses_what_does_not_exist_and_deletes(call, request_for, rest, name):
    call("Join", request_for())
    job = f"/v1/jobs/{name}"
    statuses = {
        "/v1/jobs/nobody": 404,
        "/v1/jobs/nobody/epochs/0": 404,
        f"{job}/epochs/-1": 400,
        f"{job}/epochs/{2**64}": 400,
        f"{job}/epochs/{2**63 - 1}": 200,
        f"{job}/epochs/0/steps/12": 200,
        f"{job}/epochs/0/steps/13": 404,
        f"{job}/epochs/0/steps/{2**63 - 1}": 400,
        f"{job}/epochs/0/steps/0?first_rank=2": 400,
    }
    assert {path: rest.get(path).status_code for path in statuses} == statuses
    assert rest.get(f"{job}/epochs/{2**63 - 1}/steps/0").status_code in (200, 400)
    assert name in [each["name"] for each in rest.get("/v1/jobs?limit=1000").json()["items"]]
    assert len(rest.get("/v1/jobs?limit=1").json()["items"]) == 1
    assert [rest.delete(job).status_code, rest.get(job).status_code, rest.delete(job).status_code] == [204, 404, 404]


def test_a_large_job_is_judged_and_its_steps_are_paged(call, request_for, name):
    tickets = [call("Join", request_for(300, 1, rank=rank, member="m")).ticket for rank in (0, 299)]
    first = call("GetStep", pb.StepRequest(job=name))
    rest = call("GetStep", pb.StepRequest(job=name, first_rank=first.next_rank))
    assert ([each.rank for each in [*first.ranks, *rest.ranks]], rest.next_rank) == (list(range(300)), 0)
    skipping = [{"step": 1}, {"first_epoch": 1, "epoch": 1, "step": 9}]
    call("Report", pb.ReportRequest(job=name, status={"ticket": tickets[1], "stretches": skipping}))
    report = pb.ReportRequest(job=name, status={"ticket": tickets[0], "stretches": [{"step": 9}]})
    assert wait_until(lambda: call("Report", report).conflict).startswith("rank 299 ")


@pytest.mark.parametrize("generated", [True, False])
def test_a_later_launch_that_makes_up_the_same_name_draws_a_new_seed(call, request_for, name, generated):
    seeds = []
    for rank in (0, 1, 0, 1):
        request = request_for(rank=rank, member="m", generated_name=generated)
        request.order.draw_seed = True
        reply = call("Join", request)
        call("Report", pb.ReportRequest(job=name, status={"ticket": reply.ticket, "left": True}))
        seeds.append(reply.seed)
    assert (seeds[0] == seeds[1], seeds[1] != seeds[2], seeds[2] == seeds[3]) == (True, generated, True)


@pytest.fixture
def database(cluster):
    """A Redis database that the coordinator does not use."""
    with redis.Redis.from_url(cluster.redis_url + "/1") as database:
        yield database
        database.flushdb()


def test_the_record_is_bounded_and_expires(database, request_for, name):
    jobs = Jobs(database, None)
    ticket = jobs.Join(request_for(member="m", settings={"a": "1"}), None).ticket
    sizes = []
    for first in range(0, 1_000_000, 99_700):
        epochs = [{"epoch": epoch, "delivered": 5} for epoch in range(first, first + 1500)]
        jobs.Report(pb.ReportRequest(job=name, status={"ticket": ticket}, epochs=epochs), None)
        sizes.append(sum(database.hlen(key) if database.type(key) == b"hash" else 1 for key in database.scan_iter()))
    assert len(set(sizes)) == 1
    latest, old = (jobs.GetEpoch(pb.EpochRef(job=name, epoch=epoch), None) for epoch in (first + 1499, 1499))
    assert (latest.delivered, old.delivered, bool(old.seed)) == (5, 0, True)
    lasting = [key for key in database.scan_iter() if not 0 < database.ttl(key) <= 8 * 86400]
    assert lasting == [b"shardfeed:jobs:v1:index"]


def test_ended_jobs_make_room_and_only_running_ones_meet_the_limit(database, request_for):
    jobs = Jobs(database, None, max_jobs=3)

    def join(name):
        return jobs.Join(request_for(name=name, member="m", settings={"a": "1"}), None).ticket

    join("long")
    for epoch in range(20):
        jobs.Report(pb.ReportRequest(job=f"e{epoch}", status={"ticket": join(f"e{epoch}"), "left": True}), None)
    assert [(job.name, job.running) for job in current_jobs(jobs)] == [("long", True), ("e19", False), ("e18", False)]
    join("second"), join("third")
    with pytest.raises(LimitError, match="3 running jobs"):
        join("fourth")


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 3, "bucket_by": "value"},
        {"max_tokens": 120, "bucket_by": "value"},
        {"batch_size": 2, "pack": 50, "pack_overlap": True},
        {"batch_size": 2, "pack": 50, "pack_mode": "best_fit", "last_batch": "drop"},
    ],
    ids=["buckets", "budget", "concatenate", "best_fit"],
)
def test_steps_planned_by_length_are_foretold_and_the_last_finishes_the_epoch(cluster, corpus, name, rest, options):
    with cluster.connect() as feed:
        data = feed.register(corpus.sequences(37)[0], name=name, dtype="int32")
        loaders = [data.loader(rank=rank, world_size=2, job=name, epoch=2, **options) for rank in (0, 1)]
        path, count = f"/v1/jobs/{name}/epochs/2", len(loaders[0])
        foretold = [rest.get(f"{path}/steps/{step}").json()["ranks"] for step in range(count)]
        assert rest.get(f"{path}/steps/{count}").status_code == 404
        seen = set()
        for rank, loader in enumerate(loaders):
            with loader:
                taken = [batch.ids.tolist() for batch in islice(loader, count)]
            assert taken == [step[rank]["ids"] for step in foretold]
            seen.update(*taken)
        wait_until(lambda: cluster.get(path)["finished"])
        assert cluster.get(path)["dropped"] == 37 - len(seen)


def test_bad_samples_reach_the_epochs_report(cluster, corpus, name):
    folder, files, _ = corpus.pictures(9)
    files[5].write_bytes(files[5].read_bytes()[:60])
    with cluster.connect() as feed:
        data = feed.register(folder, name=name)
        for rank in (0, 1):
            list(data.loader(2, rank=rank, world_size=2, job=name, on_error="mask", last_batch="fill"))
        wait_until(lambda: cluster.get(f"/v1/jobs/{name}/epochs/0")["finished"])
    report = cluster.get(f"/v1/jobs/{name}/epochs/0")
    assert (report["delivered"], report["bad"], report["filler"]) == (8, 1, 3)
    assert ["0005.png" in cause for cause in report["bad_samples"]] == [True]
