"""The REST API, the status and the metrics."""

import re
from collections import Counter

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from shardfeed.errors import NotFoundError
from shardfeed.v1 import coordinator_pb2 as pb
from tests.coordinator.fuzzing import fuzz
from tests.coordinator.rig import SECURITY, report_job
from tests.support.cluster import wait_until

FILES = {"/data/x": "x" * 240, "/data/bad": "?"}


@pytest.fixture
def workers(rig, coordinator):
    return [rig.worker(coordinator, name, FILES) for name in ("w0", "w1")]


@pytest.fixture
def dataset(coordinator, workers):
    return coordinator.register("/data/x", name="cifar")


def test_a_dataset_is_registered_and_its_shards_are_paged(coordinator, workers):
    http = coordinator.http
    made = http.post("/v1/datasets", json={"path": "/data/x", "name": "<b> & ?#%", "options": {"shape": [2]}}).json()
    assert (made["count"], made["shards"], made["fields"][0]["dtype"]) == (240, 120, "uint8")
    assert http.get("/v1/datasets").json() == {"items": [made], "total": 1, "next_offset": None}
    shards, offset = [], 0
    while offset is not None:
        page = http.get("/v1/datasets/<b> & %3F%23%25/shards", params={"offset": offset, "limit": 50}).json()
        shards, offset = shards + page["items"], page["next_offset"]
    assert [(it["start"], it["end"]) for it in shards] == [(start, start + 2) for start in range(0, 240, 2)]
    assert Counter(it["worker"] for it in shards) == {"w0": 60, "w1": 60}
    assert all("even share" in it["reason"] and it["sources"] == ["/data/x"] for it in shards)


def test_draining_moves_shards_until_it_is_undone(coordinator, workers, dataset):
    drained = coordinator.http.post("/v1/workers/w0/drain").json()
    workers[0].beat(coordinator)
    assert (drained["state"], drained["shards"]) == ("drained", {})
    assert coordinator.routes(dataset) == [["w1", "w0"]] * 120
    assert coordinator.http.delete("/v1/workers/w0/drain").json()["shards"] == {"cifar": 60}


def test_a_deleted_dataset_is_dropped_by_workers_and_cannot_be_restored(coordinator, workers, dataset):
    report_job(coordinator.connection, "train", dataset.id, [0.0])
    assert coordinator.http.delete("/v1/datasets/cifar").status_code == 409
    assert coordinator.http.delete("/v1/datasets/cifar?force=true").status_code == 204
    assert list(workers[0].beat(coordinator, restored=[dataset]).deleted) == [dataset.id]
    with pytest.raises(NotFoundError, match="has been deleted"):
        coordinator.routes(dataset)
    assert coordinator.http.get("/v1/status").json()["datasets"] == []
    again = coordinator.register("/data/x", name="cifar")
    assert again.version == 1
    assert again.id != dataset.id


def test_every_operation_but_the_probes_needs_the_token_and_a_reader_may_only_get(coordinator, dataset):
    paths = coordinator.http.get("/openapi.json").json()["paths"] | {"/openapi.json": ["get"]}
    reader = {"Authorization": f"Bearer {SECURITY.read_token}"}
    with httpx.Client(base_url=coordinator.url, trust_env=False, timeout=60) as stranger:
        for path, method in [(it, method) for it in paths for method in paths[it]]:
            url = re.sub(r"\{\w+}", "0", path)
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                status = stranger.request(method, url, headers=headers).status_code
                assert status == (200 if path in ("/healthz", "/readyz") else 401), (method, path)
            status = stranger.request(method, url, headers=reader).status_code
            assert status in ((200, 404) if method == "get" else (403,)), (method, path)


def test_errors_have_a_status_and_a_cause(coordinator, dataset):
    for body, status, cause in [
        (b'{"path": "/data/none"}', 404, "/data/none does not exist"),
        (b'{"path": "/data/bad"}', 422, "/data/bad is truncated"),
        (b'{"path": "/data/bad", "name": "cifar"}', 409, "belongs to"),
        (b'{"path": "/data/x", "nmae": "a"}', 400, "nmae"),
        (b'{"path": "/data/x", "options": {"a": NaN}}', 400, "options"),
        (b'{"path": "\\ud800"}', 400, ""),
        (b'{"path": ""}', 400, "empty"),
        (b"[" * 100_000, 400, ""),
        (b" " * (5 << 20), 413, "4 MiB"),
    ]:
        response = coordinator.http.post("/v1/datasets", content=body, headers={"Content-Type": "application/json"})
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text


def test_the_status_says_whether_trainers_wait_why_and_where(coordinator, workers, dataset):
    def status():
        return coordinator.http.get("/v1/status").json()

    assert status()["headline"]["level"] == "idle"
    report_job(coordinator.connection, "train", dataset.id, [0.0, 0.01], samples_per_second=50)
    assert status()["headline"]["level"] == "good"
    report_job(coordinator.connection, "train", dataset.id, [0.0, 0.4], "disk", samples_per_second=50)
    assert status()["headline"]["text"] == "Rank 1 of train waits for data 40% of the time"
    assert "disks" in status()["headline"]["advice"]
    assert wait_until(lambda: status()["throughput"])["train"][-1][1] == 100
    for worker in workers:
        worker.beat(coordinator, leaving=True)
    assert status()["headline"]["text"] == "No worker is running"


def test_metrics_sum_over_ranks(coordinator, workers, dataset):
    report_job(coordinator.connection, "train", dataset.id, [0.0, 0.4], wait_seconds=1.5, failovers=2, bad=3)
    workers[0].beat(coordinator, stats=pb.WorkerStats(samples=7))
    workers[1].beat(coordinator, leaving=True)
    families = text_string_to_metric_families(coordinator.http.get("/metrics").text)
    values = {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}
    expected = {
        ("shardfeed_job_wait_seconds_total", "train"): 3,
        ("shardfeed_job_wait_ratio", "train"): 0.4,
        ("shardfeed_job_bottleneck", "decoding", "train"): 1,
        ("shardfeed_job_bottleneck", "trainer", "train"): 0,
        ("shardfeed_job_failovers_total", "train"): 4,
        ("shardfeed_job_bad_samples_total", "train"): 6,
        ("shardfeed_served_samples_total", "w0"): 7,
        ("shardfeed_workers", "left"): 1,
        ("shardfeed_unreadable_shards", "cifar"): 0,
    }
    assert {key: values.get(key) for key in expected} == expected


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_schema(coordinator, dataset, tmp_path):
    report_job(coordinator.connection, "resnet", dataset.id, [0.0, 0.4])
    # Scripted workers serve no samples, so test_preview.py takes that route.
    assert fuzz(f"{coordinator.url}/openapi.json", SECURITY.token, tmp_path, "--exclude-path-regex", "preview") >= 10
