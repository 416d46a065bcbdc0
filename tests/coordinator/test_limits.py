"""The coordinator takes what is at a stated limit, refuses what is past it, and has room again afterwards."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shardfeed.errors import BusyError, LimitError, NotFoundError
from shardfeed.v1 import coordinator_pb2 as pb
from shardfeed.v1.coordinator_pb2_grpc import CoordinatorStub
from shardfeed_services.coordinator.store.clock import Timing
from tests.coordinator.rig import SECURITY
from tests.coordinator.test_stored import get, put, sha
from tests.support.cluster import wait_until


def test_a_grpc_request_may_have_128_mib(coordinator):
    def send(size):
        """An array's one piece, under a digest that only a coordinator that has received it finds wrong."""
        chunk = pb.ArrayChunk(digest="x", data=bytes(size - 8))
        assert chunk.ByteSize() == size
        with coordinator.connection.at(coordinator.address, CoordinatorStub) as stub:
            stub.PutArray(iter([chunk]), timeout=120)

    with pytest.raises(ValueError, match="SHA-256"):
        send(128 << 20)
    with pytest.raises(LimitError, match=str(128 << 20)):
        send((128 << 20) + 1)


def test_a_rest_body_may_have_4_mib_whether_or_not_it_states_its_length(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/x": "abc"})

    def post(content):
        return coordinator.http.post("/v1/datasets", content=content, headers={"Content-Type": "application/json"})

    body = b'{"path": "/data/x"}'.ljust(4 << 20)
    assert [post(it).status_code for it in (body + b" ", iter([body, b" "]), body)] == [413, 413, 200]


def test_a_page_may_have_1000_items_and_a_name_200_characters(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/x": "abc"})
    assert [coordinator.http.get(f"/v1/workers?limit={limit}").status_code for limit in (1000, 1001)] == [200, 400]
    assert coordinator.register("/data/x", name="n" * 200).count == 3
    with pytest.raises(ValueError, match="1 to 200 printable"):
        coordinator.register("/data/x", name="n" * 201)


def test_one_register_may_have_100_000_paths(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/x": "abc"})
    assert coordinator.register(["/data/x"] * 100_000).count == 3
    with pytest.raises(LimitError, match="100,001 paths were given, but the limit is 100,000"):
        coordinator.register(["/data/x"] * 100_001)


def test_32_registrations_run_at_once_and_more_callers_may_still_follow_them(rig, coordinator):
    worker = rig.worker(coordinator, "a", {f"/data/{number}": "x" * (number + 1) for number in range(33)})
    worker.may_scan.clear()
    callers = [coordinator.replies(f"/data/{number}") for number in [*range(32), 0]]
    with ThreadPoolExecutor(len(callers)) as pool:
        assert not any(reply.HasField("dataset") for reply in pool.map(next, callers))
    with pytest.raises(BusyError, match="32 registrations are running"):
        next(coordinator.replies("/data/32"))
    refused = coordinator.http.post("/v1/datasets", json={"path": "/data/32"})
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    worker.may_scan.set()
    assert [list(replies)[-1].dataset.count for replies in callers] == [*range(1, 33), 1]
    assert coordinator.register("/data/32").count == 33


def test_1100_callers_wait_for_a_registration_while_heartbeats_and_health_checks_are_answered(rig, coordinator):
    worker = rig.worker(coordinator, "a", {"/data/x": "abc"})
    worker.may_scan.clear()
    request = pb.RegisterRequest(origin={"paths": ["/data/x"]})
    how = {"timeout": 150, "metadata": [("authorization", f"Bearer {SECURITY.token}")]}
    with grpc.insecure_channel(coordinator.address, [("grpc.enable_http_proxy", 0)]) as channel:
        register = CoordinatorStub(channel).Register
        calls = [register(request, **how) for _ in range(1100 + 5)]
        wait_until(lambda: sum(call.done() for call in calls) >= 5, "5 callers to be refused", 60)
        refused = [call for call in calls if call.done()]
        assert ["1100 callers are waiting" in call.details() for call in refused] == [True] * 5
        assert not worker.beat(coordinator).deleted
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
        assert health.status == health.SERVING
        worker.may_scan.set()
        assert Counter(list(call)[-1].dataset.count for call in calls if call not in refused) == {3: 1100}
    assert coordinator.register("/data/x").count == 3


def test_arrays_may_take_4_gib_in_all_and_one_that_expires_gives_its_room_back(rig, coordinator):
    rig.db.set("shardfeed:arrays:total", (4 << 30) - 10)  # as if others took the rest
    put(coordinator, b"six by")
    with pytest.raises(LimitError, match="4 GiB"):
        put(coordinator, b"five.")
    with pytest.raises(NotFoundError, match="has no array"):
        get(coordinator, sha(b"five."))
    put(coordinator, b"four")
    assert get(coordinator, put(coordinator, b"six by")) == b"six by"
    with closing(rig.coordinator(timing=Timing(sweep=0.01, idle_array=0))):
        wait_until(lambda: not rig.db.keys("shardfeed:array:*"), "a sweep")
    put(coordinator, b"ten bytes.")
    with pytest.raises(LimitError, match="4 GiB"):
        put(coordinator, b"1")


def test_the_sources_of_all_workers_together_count_against_the_200_000_of_a_dataset(rig, coordinator):
    for name in "ab":
        rig.worker(coordinator, name, {f"/data/{name}{number}": "?" for number in range(100_001)}, storage=name)
    with pytest.raises(LimitError, match="200,002 sources, but the limit is 200,000"):
        coordinator.register("/data/*")
