"""TLS on every link, and where a generated token may go."""

import pytest
import trustme
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

import shardfeed
from shardfeed.connection import Connection
from shardfeed.home import token_file
from tests.faults.rig import OPTIONS, STEPS, TRANSPORTS
from tests.support.cluster import ProcessCluster
from tests.support.corpus import digest


def test_over_tls_batches_are_the_same_through_a_failover_and_no_other_authority_will_do(rig, tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    flags = ["--tls-cert", pem, "--tls-key", pem, "--tls-ca", ca]
    with ProcessCluster(tmp_path / "cluster", rig.roots) as cluster:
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
