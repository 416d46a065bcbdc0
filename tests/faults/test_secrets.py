"""TLS on every link, where a generated token may go, and errors that must not quote a secret."""

import traceback

import pytest
import trustme
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

import shardfeed
from shardfeed.cluster.connection import Connection
from shardfeed.cluster.home import token_file
from shardfeed_services.coordinator.store.database import open_database
from tests.faults.rig import OPTIONS, STEPS, TRANSPORTS
from tests.support.cluster import ProcessCluster
from tests.support.corpus import digest


def test_over_tls_batches_are_the_same_through_a_failover_and_no_other_authority_will_do(rig, tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    flags = ["--tls-cert", pem, "--tls-key", pem, "--tls-ca", ca]
    with ProcessCluster(tmp_path / "cluster", rig.roots, fresh=True) as cluster:
        cluster.add_redis()
        servers = [cluster.add_coordinator(*flags, wait=False)]
        servers += [cluster.add_worker(*flags, wait=False) for _ in range(2)]
        for server in servers:
            server.wait_ready()
        with shardfeed.connect(cluster.address, cluster.token, tls_ca=ca) as feed:
            data = feed.register(rig.path, dtype="int32")
            for trusted in (None, trustme.CA().cert_pem.bytes()):
                for server in servers:
                    with (
                        Connection([server.address], cluster.token, trusted) as stranger,
                        pytest.raises(shardfeed.UnavailableError),
                    ):
                        stranger.call(HealthStub, "Check", HealthCheckRequest(), 0)
            epochs = [iter(data.loader(**OPTIONS, transport=transport)) for transport in TRANSPORTS]
            firsts = [next(epoch) for epoch in epochs]
            cluster.workers[0].kill()
            for first, epoch in zip(firsts, epochs, strict=True):
                assert list(map(digest, [first, *epoch])) == rig.expected[:STEPS]


def test_a_generated_token_is_given_out_for_loopback_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFEED_HOME", str(tmp_path))
    token_file().write_text("generated\n")
    with Connection([]) as connection:  # `metadata` opens no socket
        for address in ("127.0.0.1:1", "localhost:1", "[::1]:1"):
            assert connection.metadata(address) == (("authorization", "Bearer generated"),)
        for address in ("feed.invalid:1", "127.0.0.1.invalid:1", "localhost.invalid:1", "192.0.2.1:1"):
            with pytest.raises(shardfeed.AuthError, match="SHARDFEED_TOKEN"):
                connection.metadata(address)


@pytest.mark.parametrize("password", ["77/HIDDEN", "HIDDEN/x", "HIDDEN#x", "77?HIDDEN", "[HIDDEN", "/HIDDEN"])
@pytest.mark.parametrize("url", ["redis://:{}@127.0.0.1:1/0", "rediss://user:{}@127.0.0.1:1", "unix://:{}@/none"])
def test_a_redis_password_that_breaks_its_url_is_not_quoted(url, password):
    with pytest.raises(ValueError, match="percent-encode") as raised:
        open_database(url.format(password))
    assert "HIDDEN" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("url", ["redis+sentinel://:a%2F@127.0.0.1:1/m?sentinel_password=b@c", "unix:///run/a@b.sock"])
def test_an_at_sign_may_stand_elsewhere_in_a_redis_url(url):
    with open_database(url) as db:
        assert db.connection_pool.connection_kwargs.get("password") == ("a/" if "sentinel" in url else None)


def test_a_sentinel_url_needs_a_master():
    with pytest.raises(ValueError, match="names no master"):
        open_database("rediss+sentinel://127.0.0.1:1?ssl_ca_certs=/etc/ca.pem")


def test_a_token_that_no_header_can_hold_is_refused_and_not_quoted():
    with pytest.raises(ValueError, match=r"^the token cannot travel in a header; [\w ]+$"):
        shardfeed.connect("127.0.0.1:1", "first\nsecond")
