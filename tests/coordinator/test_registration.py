"""Registering data that is spread over workers."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from shardfeed.errors import AccessError, BusyError, ConflictError, DataError, NotFoundError, UnavailableError
from shardfeed.v1 import coordinator_pb2 as pb
from shardfeed_services.coordinator.registration import flights
from shardfeed_services.coordinator.store.clock import Timing
from tests.support.cluster import wait_until

IMPATIENT = Timing(lease=600, patience=0.2, recovery=0.2)


def until(replies, activity):
    """Reads replies up to the first that reports `activity`."""
    return next(reply.progress for reply in replies if activity in reply.progress.activity)


def test_the_files_of_all_workers_make_one_dataset_in_natural_order_with_routes_at_once(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/10": "xx", "/data/1": "y"}, storage="a")
    rig.worker(coordinator, "b", {"/data/2": "zzz", "/data/1": "y"}, storage="b")
    rig.worker(coordinator, "c", {}, storage="c")
    dataset = coordinator.register("/data/*")
    assert [source.path for source in dataset.sources] == ["/data/1", "/data/2", "/data/10"]
    assert (dataset.name, dataset.version, dataset.count) == ("data", 1, 6)
    assert [sorted(route) for route in coordinator.routes(dataset)] == [["a", "b"], *[["b"]] * 3, *[["a"]] * 2]


def test_many_ranks_on_two_coordinators_get_one_dataset_from_one_parallel_scan(rig, coordinator):
    files = {f"/data/{number}": "x" * (number + 1) for number in range(12)}
    workers = [rig.worker(coordinator, name, files) for name in "abc"]
    for worker in workers:
        worker.may_scan.clear()
    with ThreadPoolExecutor(16) as pool:
        ranks = [pool.submit(it.register, "/data/*") for it in [coordinator, rig.coordinator()] * 8]
        wait_until(lambda: all(worker.scanned for worker in workers), "all workers to be scanning at once")
        for worker in workers:
            worker.may_scan.set()
    assert len({rank.result().id for rank in ranks}) == 1
    assert sorted(path for worker in workers for path in worker.scanned) == sorted(files)


def test_progress_arrives_while_a_scan_runs(rig, coordinator):
    worker = rig.worker(coordinator, "a", {"/data/x": "abc"})
    worker.may_scan.clear()
    replies = coordinator.replies("/data/x")
    progress = until(replies, "Reading")
    worker.may_scan.set()
    assert (progress.done, progress.total, list(replies)[-1].dataset.count) == (1, 4, 3)


def test_every_caller_gets_progress_though_one_at_a_time_has_a_timer(rig, coordinator, monkeypatch):
    def timed_wait(*arguments):
        timers.append(None)
        at_once.append(len(timers))
        try:
            return wait(*arguments)
        finally:
            timers.pop()

    timers, at_once = [], []
    monkeypatch.setattr(flights, "wait", timed_wait)
    worker = rig.worker(coordinator, "a", {"/data/x": "abc"})
    worker.may_scan.clear()
    with ThreadPoolExecutor(9) as pool:
        # This one is sent no progress, so it is back in line at once.
        posted = pool.submit(coordinator.http.post, "/v1/datasets", json={"path": "/data/x"})
        wait_until(lambda: worker.scanned, "the scan to start")
        callers = [coordinator.replies("/data/x") for _ in range(8)]
        for _ in range(3):
            assert [it.done for it in pool.map(until, callers, ["Reading"] * 8)] == [1] * 8
        assert max(at_once) == 1
        worker.may_scan.set()
    assert [posted.result().status_code, *(list(it)[-1].dataset.count for it in callers)] == [200, *[3] * 8]


def test_only_changed_data_makes_a_new_version_and_the_old_one_stays(rig, coordinator):
    worker = rig.worker(coordinator, "a", {"/data/x": "abc"})
    first = coordinator.register("/data/*")
    rig.worker(coordinator, "late", worker.files)
    assert coordinator.register("/data/*") == first
    assert worker.scanned == ["/data/x"]
    assert sorted(coordinator.routes(first)[0]) == ["a", "late"]
    worker.files["/data/x"] = "abd"
    second = coordinator.register("/data/*")
    worker.files["/data/y"] = "e"
    third = coordinator.register("/data/*")
    assert [(it.version, it.count) for it in (second, third)] == [(2, 3), (3, 4)]
    assert len({first.id, second.id, third.id}) == 3
    assert coordinator.call("Lookup", pb.LookupRequest(name="data")).dataset == third.id
    assert coordinator.call("GetDataset", pb.DatasetRef(id=first.id)) == first


def test_names_never_collide(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/a/train": "x", "/data/b/train": "yy"})

    def all_three():
        paths = [("/data/a/train", {}), ("/data/b/train", {}), ("/data/a/train", {"length": 2})]
        return [coordinator.register(path, **options) for path, options in paths]

    first = all_three()
    assert first[0].name == "train"
    assert len({it.name for it in first}) == 3
    assert all_three() == first
    with pytest.raises(ConflictError, match="'train' belongs to the dataset at /data/a/train, not to /data/b/train"):
        coordinator.register("/data/b/train", name="train")
    with pytest.raises(ValueError, match="no slash"):
        coordinator.register("/data/b/train", name="a/b")


def test_different_content_at_one_path_is_refused_and_leaves_nothing(rig, coordinator):
    first = rig.worker(coordinator, "a", {"/data/x": "abc"}, storage="a")
    second = rig.worker(coordinator, "b", {"/data/x": "abd"}, storage="b")
    with pytest.raises(ConflictError, match=r"worker [ab] has other content than [ab] .* /data/x differs"):
        coordinator.register("/data/x")
    reply = first.beat(coordinator)
    assert (list(reply.deleted), list(reply.unknown)) == (list(first.holdings), [])
    assert coordinator.http.get("/v1/datasets").json()["items"] == []
    second.files["/data/x"] = "abc"
    assert sorted(coordinator.routes(coordinator.register("/data/x"))[0]) == ["a", "b"]


def test_errors_of_workers_reach_the_caller_and_the_cluster_goes_on(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/bad": "a?", "/data/empty": "", "/data/good": "abc"})
    with pytest.raises(NotFoundError, match="/data/missing does not exist"):
        coordinator.register("/data/missing")
    with pytest.raises(DataError, match="/data/bad is truncated"):
        coordinator.register("/data/*")
    with pytest.raises(DataError, match=r"/data/empty .* no samples"):
        coordinator.register("/data/empty")
    assert coordinator.register("/data/good").count == 3


def test_a_worker_that_is_away_blocks_only_what_it_could_add_to_until_it_is_forgotten(rig):
    coordinator = rig.coordinator(timing=IMPATIENT)
    files = {"/data/set/1": "a", "/data/other/1": "bb"}
    rig.worker(coordinator, "here", files)
    rig.worker(coordinator, "twin", files).close()
    rig.worker(coordinator, "away", {"/data/set/2": "c"}, storage="own", roots=["/data/set"]).close()
    with pytest.raises(ConflictError, match=r"worker away .* DELETE /v1/workers/away"):
        coordinator.register("/data/set/*")
    assert coordinator.register("/data/other/*").count == 2
    assert coordinator.register("/data/set/1").count == 1
    assert coordinator.http.delete("/v1/workers/away").status_code == 204
    assert coordinator.register("/data/set/*").count == 1


def test_a_list_may_span_the_roots_of_several_workers_but_each_path_must_be_somewhere(rig, coordinator):
    rig.worker(coordinator, "a", {"/a/1": "a"}, storage="a", roots=["/a"])
    rig.worker(coordinator, "a2", {"/a/2": "aa"}, storage="a2", roots=["/a"])
    rig.worker(coordinator, "b", {"/b/1": "bbbb"}, storage="b", roots=["/b"])
    assert coordinator.register(["/a/1", "/a/2", "/b/1"]).count == 7
    for absent in ("/a/3", "/c/1"):
        with pytest.raises(NotFoundError, match=f"no worker has {absent} under its roots"):
            coordinator.register(["/a/1", absent, "/b/1"])
    with pytest.raises(AccessError, match="/c/1 is outside the roots"):
        coordinator.register("/c/1")


def test_files_that_one_worker_may_not_open_are_not_silently_left_out(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/1": "a"}, storage="a")
    rig.worker(coordinator, "b", {"/data/2": None}, storage="b")
    with pytest.raises(AccessError, match="worker b: permission denied"):
        coordinator.register("/data/*")


def test_register_waits_for_a_worker_that_dies_in_mid_scan_and_is_restarted(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/1": "a"}, storage="a")
    worker = rig.worker(coordinator, "b", {"/data/2": "bb"}, storage="b")
    worker.may_scan.clear()
    replies = coordinator.replies("/data/*")
    until(replies, "Scanning")
    wait_until(lambda: worker.scanned)
    worker.close()
    until(replies, "Waiting for worker b")
    worker.start()
    worker.beat(coordinator)
    assert list(replies)[-1].dataset.count == 3


def test_a_worker_that_is_too_busy_to_scan_is_not_taken_for_one_that_the_data_kills(rig, coordinator):
    worker = rig.worker(coordinator, "a", {"/data/x": "abc"})
    worker.busy = True
    with pytest.raises(BusyError, match="no room just now"):
        coordinator.register("/data/x")
    worker.busy = False
    assert coordinator.register("/data/x").count == 3


def test_register_waits_a_little_for_a_first_worker(rig, coordinator):
    with pytest.raises(UnavailableError, match="no worker is running"):
        rig.coordinator(timing=IMPATIENT).register("/data/x")
    replies = coordinator.replies("/data/x")
    until(replies, "Waiting for a worker")
    rig.worker(coordinator, "a", {"/data/x": "abc"})
    assert list(replies)[-1].dataset.count == 3
