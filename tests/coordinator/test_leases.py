"""Heartbeats, routes, and outages of the coordinator and of Redis."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import trustme

from shardfeed.errors import ConflictError, NotFoundError, UnavailableError
from shardfeed.v1 import coordinator_pb2 as pb
from shardfeed_services.coordinator.store.clock import Timing
from tests.support.cluster import Process, clean_environment, free_port, wait_until

FILES = {"/data/x": "abcd"}


def assigned(coordinator, dataset):
    return {route[0] for route in coordinator.routes(dataset) if route}


def test_a_new_worker_is_told_what_to_prepare_and_gets_its_share_on_every_coordinator(rig, coordinator):
    first, other = rig.worker(coordinator, "a", FILES), rig.coordinator()
    dataset = coordinator.register("/data/x")
    late = rig.worker(coordinator, "b", FILES)
    reply = late.beat(coordinator)
    assert (list(reply.prepare), list(reply.peers)) == ([dataset.id], [first.address])
    assert assigned(other, dataset) == {"a"}
    late.prepare(dataset)
    assert not late.beat(coordinator).prepare
    assert assigned(other, dataset) == {"a", "b"}
    assert other.routes(dataset) == coordinator.routes(dataset)
    late.beat(coordinator, leaving=True)
    assert other.routes(dataset) == [["a"]] * 4


def test_an_old_heartbeat_takes_no_route_away_but_a_restart_does(rig, coordinator):
    worker = rig.worker(coordinator, "a", FILES)
    dataset = coordinator.register("/data/x")
    worker.holdings.clear()
    worker.beat(coordinator)
    assert assigned(coordinator, dataset) == {"a"}
    worker.close()
    worker.start()
    worker.beat(coordinator)
    assert coordinator.routes(dataset) == [[]] * 4


def test_two_running_workers_with_one_name_are_noticed(rig, coordinator):
    first, _ = (rig.worker(coordinator, "a", FILES) for _ in range(2))
    with pytest.raises(ConflictError, match="both named 'a'"):
        first.beat(coordinator)


def test_a_lease_lapses_in_silence_but_not_while_the_coordinator_is_away(rig, coordinator):
    worker = rig.worker(coordinator, "a", FILES)
    dataset = coordinator.register("/data/x")
    worker.beat(coordinator)
    coordinator.close()
    rig.db.hincrby("shardfeed:cluster", "wall", -3_600_000)  # as if that were an hour ago
    successor = rig.coordinator(timing=Timing(lease=60))
    assert assigned(successor, dataset) == {"a"}
    strict = rig.coordinator(timing=Timing(lease=0.3))
    wait_until(lambda: not assigned(strict, dataset), "the lease to lapse")
    assert strict.http.get("/v1/workers/a").json()["state"] == "lost"


def test_a_coordinator_starts_before_redis_and_outlives_it(rig):
    rig.processes.redis.kill()
    coordinator = rig.coordinator()
    assert [coordinator.http.get(it).status_code for it in ("/healthz", "/readyz", "/v1/workers")] == [200, 503, 503]
    rig.processes.redis.start()
    coordinator.wait_until_ready()
    rig.worker(coordinator, "a", FILES)
    dataset = coordinator.register("/data/x")
    rig.processes.redis.kill()
    with pytest.raises(UnavailableError, match="Redis cannot be used"):
        coordinator.call("GetRoutes", pb.RoutesRequest(dataset=dataset.id), timeout=0)
    coordinator.wait_until_ready(False)
    assert "shardfeed_redis_up 0.0" in coordinator.http.get("/metrics").text
    rig.processes.redis.start()
    assert assigned(coordinator, dataset) == {"a"}


def test_datasets_come_back_from_the_workers_when_redis_comes_back_empty(rig):
    coordinator = rig.coordinator(timing=Timing(lease=600, recovery=600))
    worker = rig.worker(coordinator, "a", dict(FILES))
    old = coordinator.register("/data/x")
    worker.files["/data/x"] = "abcde"
    new = coordinator.register("/data/x")
    rig.processes.empty_redis()
    coordinator.wait_until_ready()
    unknown = worker.beat(coordinator).unknown
    assert set(unknown) == {old.id, new.id}
    for method, request in (("GetDataset", pb.DatasetRef(id=new.id)), ("Lookup", pb.LookupRequest(name="x"))):
        with pytest.raises(UnavailableError, match="not known yet"):
            coordinator.call(method, request, timeout=0)
    assert not worker.beat(coordinator, restored=[new, old]).unknown
    assert coordinator.call("Lookup", pb.LookupRequest(name="x")).dataset == new.id
    assert assigned(coordinator, old) == assigned(coordinator, new) == {"a"}


def test_a_registration_right_after_redis_was_emptied_waits_for_all_workers(rig):
    coordinator = rig.coordinator(timing=Timing(lease=600, recovery=600))
    first, second = (rig.worker(coordinator, name, {f"/data/{name}": name}, storage=name) for name in "ab")
    dataset = coordinator.register("/data/*")
    rig.db.flushall()
    first.beat(coordinator)
    replies = coordinator.replies("/data/*")
    assert next(replies).progress.activity == "Waiting for the workers to report"
    second.beat(coordinator, restored=[dataset])
    rig.db.pexpire("shardfeed:recovering", 1)
    assert list(replies)[-1].dataset == dataset


def test_an_unknown_dataset_is_not_found(coordinator):
    with pytest.raises(NotFoundError, match="no dataset with id 'nope'"):
        coordinator.call("GetDataset", pb.DatasetRef(id="nope"))


def test_state_in_another_format_is_refused(rig):
    rig.db.hset("shardfeed:cluster", "format", 99)
    with pytest.raises(ConflictError, match="format 99, but this release uses format 1"):
        rig.coordinator()


def start_redis(rig, name, *arguments, ready="Ready to accept"):
    command = ["redis-server", *arguments, "--bind", "127.0.0.1"]
    process = Process(name, command, clean_environment(LC_ALL="C"), rig.processes.folder / name, ready)
    rig.callback(process.kill)
    process.wait_ready()
    return process


needs_redis_server = pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not on PATH")


@needs_redis_server
def test_redis_with_a_password_and_tls(rig, tmp_path):
    authority, port, pem, ca = trustme.CA(), free_port(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca)
    tls = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    start_redis(rig, "tls", "--port", 0, *tls, "--requirepass", "s@cret")
    coordinator = rig.coordinator(redis_url=f"rediss://:s%40cret@127.0.0.1:{port}?ssl_ca_certs={ca}")
    rig.worker(coordinator, "a", FILES)
    assert coordinator.register("/data/x").count == 4
    refused = rig.coordinator(redis_url=f"rediss://:guess@127.0.0.1:{port}?ssl_ca_certs={ca}").http.get("/v1/workers")
    assert refused.status_code == 503
    assert "password" in refused.text
    assert "guess" not in refused.text


@needs_redis_server
def test_the_coordinator_follows_a_sentinel_failover(rig, tmp_path):
    first, second, watcher, config = free_port(), free_port(), free_port(), tmp_path / "sentinel.conf"
    common = ["--requirepass", "pw", "--masterauth", "pw", "--repl-diskless-sync-delay", 0]
    master = start_redis(rig, "master", "--port", first, *common)
    start_redis(rig, "replica", "--port", second, *common, "--replicaof", "127.0.0.1", first, ready="with success")
    config.write_text(
        f"port {watcher}\nrequirepass watch\nsentinel monitor main 127.0.0.1 {first} 1\nsentinel auth-pass main pw\n"
        "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n"
    )
    start_redis(rig, "sentinel", config, "--sentinel", ready="+slave")
    url = f"redis+sentinel://:pw@127.0.0.1:{free_port()},127.0.0.1:{watcher}/main/2?sentinel_password=watch"
    coordinator = rig.coordinator(redis_url=url)
    worker = rig.worker(coordinator, "a", FILES)
    dataset = coordinator.register("/data/x")
    with redis.Redis("127.0.0.1", second, 2, "pw") as replica:
        wait_until(lambda: replica.hexists("shardfeed:datasets", dataset.id), "the replica to catch up")
    master.kill()
    assert not worker.beat(coordinator).unknown
    assert assigned(coordinator, dataset) == {"a"}


def test_routes_are_worked_out_afresh_each_time_that_redis_comes_back_empty(rig):
    coordinator = rig.coordinator()
    worker = rig.worker(coordinator, "a", dict(FILES))
    dataset = coordinator.register("/data/x")
    for files in (FILES, {}, FILES):  # the same changes in Redis each time, with other content
        worker.files = files
        worker.prepare(dataset)
        rig.db.flushall()
        worker.beat(coordinator, restored=[dataset])
        assert coordinator.routes(dataset)[0] == (["a"] if files else [])


def test_the_connections_that_a_stalled_redis_piled_up_are_closed(rig):
    coordinator = rig.coordinator(timing=Timing(idle_connection=0.2))
    before = rig.db.info("stats")["total_connections_received"]
    rig.db.client_pause(1500)
    with ThreadPoolExecutor(30) as pool:
        assert all(pool.map(lambda _: coordinator.http.get("/v1/workers").is_success, range(30)))
    assert rig.db.info("stats")["total_connections_received"] > before + 10
    wait_until(lambda: len(rig.db.client_list()) < 6, "the idle connections to be closed", 30)
