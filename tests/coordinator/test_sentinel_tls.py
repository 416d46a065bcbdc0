"""Redis through Sentinel, where every connection has TLS and a password."""

import pytest
import redis
import trustme

from tests.coordinator.test_leases import FILES, assigned, needs_redis_server, start_redis
from tests.support.cluster import free_port, wait_until

pytestmark = needs_redis_server


class Watched:
    """A master and its Sentinel, with no port but the TLS ones. They ask clients for a certificate too."""

    def __init__(self, rig, folder):
        self._rig, self._folder = rig, folder
        authority, self.pem, self.ca = trustme.CA(), folder / "own.pem", folder / "ca.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.pem)
        authority.cert_pem.write_to_path(self.ca)
        self.ports = {name: free_port() for name in ("master", "replica", "sentinel")}
        self.master = self._start_data("master")

    def start_replica(self):
        self._start_data("replica", "--replicaof", "127.0.0.1", self.ports["master"], ready="with success")

    def start_sentinel(self, ready):
        (config := self._folder / "sentinel.conf").write_text(
            f"requirepass w&tcher\nsentinel monitor main 127.0.0.1 {self.ports['master']} 1\n"
            "sentinel auth-pass main s@cret\n"
            "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n"
        )
        self._start("sentinel", config, "--sentinel", ready=ready)

    def url(self, password="s%40cret", sentinel_password="w%26tcher", ca=None):
        return (
            f"rediss+sentinel://:{password}@127.0.0.1:{self.ports['sentinel']}/main/2"
            f"?sentinel_password={sentinel_password}&ssl_ca_certs={ca or self.ca}&ssl_certfile={self.pem}"
        )

    def replica_client(self):
        tls = {"ssl": True, "ssl_ca_certs": str(self.ca), "ssl_certfile": str(self.pem)}
        return redis.Redis("127.0.0.1", self.ports["replica"], 2, "s@cret", **tls)

    def _start_data(self, name, *arguments, **options):
        passwords = ["--requirepass", "s@cret", "--masterauth", "s@cret"]
        return self._start(name, *passwords, "--repl-diskless-sync-delay", 0, *arguments, **options)

    def _start(self, name, *arguments, **options):
        tls = ["--port", 0, "--tls-port", self.ports[name], "--tls-replication", "yes", "--tls-ca-cert-file", self.ca]
        tls += ["--tls-cert-file", self.pem, "--tls-key-file", self.pem]
        return start_redis(self._rig, name, *arguments, *tls, **options)


@pytest.fixture
def watched(rig, tmp_path):
    return Watched(rig, tmp_path)


def test_the_coordinator_reads_and_writes_on_after_a_failover(rig, watched):
    watched.start_replica()
    watched.start_sentinel(ready="+slave")
    coordinator = rig.coordinator(redis_url=watched.url())
    worker = rig.worker(coordinator, "a", FILES | {"/data/y": "ef"})
    dataset = coordinator.register("/data/x")
    with watched.replica_client() as replica:
        wait_until(lambda: replica.hexists("shardfeed:datasets", dataset.id), "the replica to catch up")
        watched.master.kill()
        assert not worker.beat(coordinator).unknown
        assert assigned(coordinator, dataset) == {"a"}
        assert replica.hexists("shardfeed:datasets", coordinator.register("/data/y").id)


@pytest.mark.parametrize(
    ("wrong", "cause"), [("password", "password"), ("sentinel_password", "password"), ("ca", "CERTIFICATE_VERIFY")]
)
def test_a_wrong_password_or_authority_is_named_and_no_password_is_shown(rig, watched, tmp_path, caplog, wrong, cause):
    watched.start_sentinel(ready="+monitor")
    trustme.CA().cert_pem.write_to_path(stranger := tmp_path / "stranger.pem")
    coordinator = rig.coordinator(redis_url=watched.url(**{wrong: stranger if wrong == "ca" else "guessed"}))
    refused = coordinator.http.get("/v1/workers")
    assert (refused.status_code, cause in refused.text) == (503, True), refused.text
    assert "Redis cannot be used" in caplog.text
    assert not [secret for secret in ("cret", "tcher", "guessed") if secret in refused.text + caplog.text]
