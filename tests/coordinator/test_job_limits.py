"""The stated limits of jobs."""

from contextlib import closing

import numpy as np
import pytest

from shardfeed.errors import LimitError, NotFoundError
from shardfeed.v1 import jobs_pb2 as pb
from shardfeed.v1.jobs_pb2_grpc import JobsStub
from shardfeed.v1.view_pb2 import View
from shardfeed_services.coordinator.jobs.service import Jobs
from shardfeed_services.coordinator.store.clock import Timing
from tests.coordinator.test_stored import put, sha
from tests.support.cluster import wait_until


@pytest.fixture
def view(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/x": "x" * 10})
    return View(dataset=coordinator.register("/data/x").id)


@pytest.fixture
def call(coordinator):
    return lambda method, request: coordinator.connection.call(JobsStub, method, request, 60)


def joining(view, world_size=1, rank=0, name="job", member="m", batch_size=1, **more):
    order = {"batch_size": batch_size, "world_size": world_size}
    return pb.JoinRequest(name=name, view=view, order=order, rank=rank, member=member, **more)


def leaving(name, reply):
    return pb.ReportRequest(job=name, status={"ticket": reply.ticket, "left": True})


def test_a_job_may_have_65_536_ranks(call, view):
    assert call("Join", joining(view, 65_536, 65_535)).ranks_joined == 1
    with pytest.raises(LimitError, match="at most 65536 ranks"):
        call("Join", joining(view, 65_537, name="larger"))


@pytest.mark.parametrize("member", ["m", ""], ids=["reporting", "silent"])
def test_an_ended_job_makes_room_however_many_running_ones_were_heard_of_before_it(rig, view, member):
    with closing(rig.db.client()) as db:
        jobs = Jobs(db, None, max_jobs=151)

        def join(name, member=member):
            return jobs.Join(joining(view, name=name, member=member, settings={"a": "1"}), None)

        running = [f"running-{number}" for number in range(150)]
        for name in running:
            join(name)
        jobs.Report(leaving("ended", join("ended", "m")), None)
        join("new")
        with pytest.raises(NotFoundError):
            jobs.GetJob(pb.JobRef(name="ended"), None)
        with pytest.raises(LimitError, match="151 running jobs"):
            join("one more")
        assert [jobs.GetJob(pb.JobRef(name=name), None).name for name in running] == running


def test_a_record_is_kept_for_7_to_8_days_after_its_last_report(rig, call, view):
    ticket = call("Join", joining(view)).ticket
    report = pb.ReportRequest(job="job", status={"ticket": ticket}, epochs=[{"epoch": 0}])
    call("Report", report)
    keys = [key for key in rig.db.keys("shardfeed:jobs:*") if not key.endswith(b":index")]
    for key in keys:
        rig.db.expire(key, 3600)  # as if a week had passed
    now = rig.db.time()[0]
    call("Report", report)
    days = [(rig.db.expiretime(key) - now) / 86400 for key in keys]
    assert [7 <= each < 8.01 for each in days] == [True] * 3, days


@pytest.mark.parametrize(("world_size", "kept"), [(1, 1000), (128, 512), (10_000, 8)])
def test_a_larger_job_keeps_the_reports_of_fewer_epochs(call, view, world_size, kept):
    ticket = call("Join", joining(view, world_size)).ticket
    for epochs in (range(kept), [kept]):
        records = [{"epoch": epoch, "delivered": 5} for epoch in epochs]
        call("Report", pb.ReportRequest(job="job", status={"ticket": ticket}, epochs=records))
    assert [call("GetEpoch", pb.EpochRef(job="job", epoch=epoch)).delivered for epoch in (0, 1, kept)] == [0, 5, 5]


def test_bad_samples_are_all_counted_and_only_some_listed(coordinator, call, view):
    record = {"epoch": 0, "bad_count": 150, "bad": [f"sample {number}" for number in range(150)]}
    found = []
    for rank in range(11):
        ticket = call("Join", joining(view, 11, rank)).ticket
        call("Report", pb.ReportRequest(job="job", status={"ticket": ticket}, epochs=[record]))
        epoch = coordinator.http.get("/v1/jobs/job/epochs/0").json()
        found.append((epoch["bad"], len(epoch["bad_samples"])))
    assert found == [(150 * ranks, min(100 * ranks, 1000)) for ranks in range(1, 12)]


@pytest.mark.parametrize(("batch_size", "world_size", "pages"), [(1, 257, [256, 1]), (65_536, 3, [2, 1])])
def test_a_step_is_given_for_256_ranks_at_a_time_or_fewer_with_large_batches(
    rig, coordinator, call, batch_size, world_size, pages
):
    rig.worker(coordinator, "a", {"/data/x": "x" * batch_size * world_size})
    call("Join", joining(View(dataset=coordinator.register("/data/x").id), world_size, batch_size=batch_size))
    first = call("GetStep", pb.StepRequest(job="job"))
    rest = call("GetStep", pb.StepRequest(job="job", first_rank=first.next_rank))
    assert ([len(first.ranks), len(rest.ranks)], rest.next_rank) == (pages, 0)
    assert sorted(it for rank in [*first.ranks, *rest.ranks] for it in rank.ids) == [*range(batch_size * world_size)]


def test_the_arrays_of_a_job_expire_only_once_it_has_ended(rig, coordinator, call, view):
    replies, arrays = {}, {"running": np.array([3]).tobytes(), "ended": np.array([7]).tobytes()}
    for name, positions in arrays.items():
        selection = View(selection={"parent": view, "positions": put(coordinator, positions)})
        replies[name] = call("Join", joining(selection, name=name, member="m" if name == "ended" else ""))
    call("Report", leaving("ended", replies["ended"]))
    assert call("GetStep", pb.StepRequest(job="ended")).ranks[0].ids == [7]
    with closing(rig.coordinator(timing=Timing(lease=600, sweep=0.01, idle_array=0))):
        wait_until(lambda: not rig.db.exists(f"shardfeed:array:{sha(arrays['ended'])}"), "a sweep")
    http = rig.coordinator().http
    assert http.get("/v1/jobs/running/epochs/0/steps/0").json()["ranks"][0]["ids"] == [3]
    gone = http.get("/v1/jobs/ended/epochs/0/steps/0")
    assert (gone.status_code, "has no array" in gone.text) == (404, True)
