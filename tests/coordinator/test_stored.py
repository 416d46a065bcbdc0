"""Arrays, saved views and the ledger of splits."""

import hashlib
import itertools

import numpy as np
import pytest

from shardfeed.cluster.connection import Connection
from shardfeed.errors import AccessError, ConflictError, LimitError, NotFoundError
from shardfeed.v1 import coordinator_pb2 as pb
from shardfeed.v1.coordinator_pb2_grpc import CoordinatorStub
from shardfeed.v1.view_pb2 import View
from shardfeed_services.coordinator.store.clock import Timing
from tests.coordinator.rig import SECURITY
from tests.support.cluster import wait_until


def sha(data):
    return hashlib.sha256(data).hexdigest()


def put(coordinator, data, digest=None):
    pieces = [data[start : start + 700_000] for start in range(0, len(data) or 1, 700_000)]
    coordinator.call("PutArray", (pb.ArrayChunk(digest=digest or sha(data), data=piece) for piece in pieces))
    return sha(data)


def get(coordinator, digest):
    with coordinator.connection.at(coordinator.address, CoordinatorStub) as stub:
        return b"".join(chunk.data for chunk in stub.GetArrays(pb.ArrayRefs(digests=[digest])))


@pytest.mark.parametrize("size", [0, 5_000_001])
def test_an_array_comes_back_as_it_was_put(coordinator, size):
    data = np.random.default_rng(0).bytes(size)
    wanted = pb.ArrayRefs(digests=[sha(data)])
    assert coordinator.call("FindMissingArrays", wanted) == wanted
    assert get(coordinator, put(coordinator, data)) == data
    assert not coordinator.call("FindMissingArrays", wanted).digests


def test_a_wrong_digest_and_an_endless_array_are_refused(coordinator):
    with pytest.raises(ValueError, match=sha(b"abc")):
        put(coordinator, b"abc", sha(b"abd"))
    with pytest.raises(NotFoundError, match="has no array"):
        get(coordinator, sha(b"abd"))
    with pytest.raises(LimitError, match="256 MiB"):
        coordinator.call("PutArray", itertools.repeat(pb.ArrayChunk(digest="x", data=bytes(8 << 20)), 40))


def test_a_sweep_drops_what_is_old_unless_a_saved_view_uses_it(rig, coordinator):
    files = {"/data/x": "ab"}
    rig.worker(coordinator, "a", files)
    versions = []
    for content in ("ab", "abc", "abcd"):
        files["/data/x"] = content
        versions.append(coordinator.register("/data/x").id)
    used, idle = (put(coordinator, np.array([position]).tobytes()) for position in (0, 1))
    view = View(selection=View.Selection(parent=View(dataset=versions[0]), positions=used))
    coordinator.call("SaveView", pb.SaveViewRequest(name="first", view=view))
    for name, storage in (("twin", "shared"), ("other", "own")):
        rig.worker(coordinator, name, {}, storage=storage).beat(coordinator, leaving=True)
    rig.coordinator(timing=Timing(lease=600, sweep=0.01, idle_array=0, superseded_version=0, replaced_worker=0))
    wait_until(lambda: coordinator.http.get("/v1/workers/twin").status_code == 404, "a sweep")
    assert [it["id"] for it in coordinator.http.get("/v1/workers").json()["items"]] == ["a", "other"]
    assert list(coordinator.call("FindMissingArrays", pb.ArrayRefs(digests=[used, idle])).digests) == [idle]
    assert [coordinator.call("GetDataset", pb.DatasetRef(id=it)).count for it in versions[::2]] == [2, 4]
    with pytest.raises(NotFoundError, match="has been deleted"):
        coordinator.call("GetDataset", pb.DatasetRef(id=versions[1]))


def test_a_saved_view_is_checked_keeps_its_name_and_guards_its_dataset(rig, coordinator):
    rig.worker(coordinator, "a", {"/data/x": "abcd"})
    whole, positions = View(dataset=coordinator.register("/data/x").id), np.array([3, 1]).tobytes()
    view = View(selection=View.Selection(parent=whole, positions=sha(positions)))

    def save(name, view):
        coordinator.call("SaveView", pb.SaveViewRequest(name=name, view=view))

    with pytest.raises(NotFoundError, match="has no array"):
        save("odd", view)
    put(coordinator, positions)
    save("odd", view)
    save("odd", view)
    assert coordinator.call("Lookup", pb.LookupRequest(name="odd")) == view
    for name in ("odd", "x"):
        with pytest.raises(ConflictError, match=f"'{name}' belongs to"):
            save(name, whole)
    with pytest.raises(ConflictError, match="belongs to a saved view"):
        coordinator.register("/data/x", name="odd")
    assert "the saved view 'odd'" in coordinator.http.delete("/v1/datasets/x").json()["detail"]
    assert coordinator.http.get("/v1/views").json()["items"] == [{"name": "odd", "datasets": [whole.dataset]}]
    assert [coordinator.http.delete(it).status_code for it in ("/v1/views/odd", "/v1/datasets/x")] == [204, 204]


@pytest.mark.parametrize("in_files", [False, True])
def test_the_ledger_finds_splits_by_place_and_by_source_until_they_are_deleted(rig, tmp_path, in_files):
    ledger = tmp_path / "splits" if in_files else None
    coordinator, files = rig.coordinator(split_ledger=ledger), {"/data/x": "abc", "/data/y": "de", "/data/z": "abc"}
    worker = rig.worker(coordinator, "a", files)
    for _ in range(2):
        coordinator.call("AddSplit", pb.SplitRecord(dataset=coordinator.register("/data/x").id, id="0" * 32, by="key"))
    if in_files:
        coordinator.close()
        rig.db.flushall()
        coordinator = rig.coordinator(split_ledger=ledger)
        worker.holdings.clear()
        worker.beat(coordinator)
    files["/data/x"] = "abcd"
    assert [earlier_splits(coordinator, path) for path in files] == [[("key", 3)], [], [("key", 3)]]
    coordinator.http.delete("/v1/datasets/x").raise_for_status()
    assert [earlier_splits(coordinator, path) for path in files] == [[], [], []]


def test_a_split_that_the_first_release_left_in_redis_still_counts(rig):
    coordinator, files = rig.coordinator(), {"/data/x": "abc", "/data/y": "de", "/data/z": "abc"}
    rig.worker(coordinator, "a", files)
    place = hashlib.sha256(rb'[["/data/x"], "[\"\", {}]"]').hexdigest()[:32]
    rig.db.hset("shardfeed:splits", place, f"3 {coordinator.register('/data/x').fingerprint}")
    files["/data/x"] = "abcd"
    assert [earlier_splits(coordinator, path) for path in files] == [[("", 3)], [], [("", 3)]]
    coordinator.http.delete("/v1/datasets/x").raise_for_status()
    assert earlier_splits(coordinator, "/data/x") == []


def test_the_ledger_refuses_unsound_records_and_keeps_a_bounded_number(rig):
    coordinator = rig.coordinator()
    rig.worker(coordinator, "a", {"/data/x": "abc"})
    dataset = coordinator.register("/data/x").id
    for wrong in ({"id": "no hex"}, {"id": "0" * 32, "witnesses": [{"id": 3}]}):
        with pytest.raises(ValueError, match="a split"):
            coordinator.call("AddSplit", pb.SplitRecord(dataset=dataset, by="key", **wrong))
    for number in range(66):
        coordinator.call("AddSplit", pb.SplitRecord(dataset=dataset, id=f"{number:032x}", by="key"))
    assert len(earlier_splits(coordinator, "/data/x")) == 64


def earlier_splits(coordinator, path):
    split = pb.SplitRecord(dataset=coordinator.register(path).id)
    with Connection([coordinator.address], SECURITY.read_token) as reader:
        return reader.ask(CoordinatorStub, lambda stub: [(it.by, it.count) for it in stub.FindSplits(split)])


def test_the_read_only_token_cannot_register_save_or_pose_as_a_worker(coordinator):
    with Connection([coordinator.address], SECURITY.read_token) as reader:
        assert not reader.call(CoordinatorStub, "FindMissingArrays", pb.ArrayRefs()).digests
        for method, request in (("SaveView", pb.SaveViewRequest()), ("Heartbeat", pb.HeartbeatRequest())):
            with pytest.raises(AccessError, match="admin token"):
                reader.call(CoordinatorStub, method, request)
        with pytest.raises(AccessError, match="admin token"):
            reader.ask(CoordinatorStub, lambda stub: list(stub.Register(pb.RegisterRequest())))
