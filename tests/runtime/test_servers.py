"""What every gRPC and HTTP server does, shown on a small service of the test's own."""

import socket
import threading
from collections import Counter
from contextlib import contextmanager

import grpc
import pytest
import trustme
from fastapi import FastAPI
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from shardfeed import errors
from shardfeed.cluster.connection import Connection
from shardfeed_services.runtime import rest_client
from shardfeed_services.runtime.grpc_server import grpc_server
from shardfeed_services.runtime.http_server import http_server
from shardfeed_services.runtime.security import connect
from shardfeed_services.runtime.settings import Security
from tests.support.cluster import wait_until

SECURITY = Security("admin", "reader")


class Stub:
    def __init__(self, channel):
        self.Once = channel.unary_unary("/test.Service/Once")
        self.Twice = channel.unary_stream("/test.Service/Twice")
        self.Admin = channel.unary_unary("/test.Service/Admin")


@contextmanager
def serving(answer=lambda request: request, security=SECURITY, port=0, **options):
    def twice(request, _):
        yield request
        yield answer(request)

    once = grpc.unary_unary_rpc_method_handler(lambda request, _: answer(request))
    methods = {"Once": once, "Admin": once, "Twice": grpc.unary_stream_rpc_method_handler(twice)}
    service = grpc.method_handlers_generic_handler("test.Service", methods)
    options.setdefault("admin_methods", ["/test.Service/Admin"])
    with grpc_server("127.0.0.1", port, security, [lambda it: it.add_generic_rpc_handlers([service])], **options) as it:
        yield it


@contextmanager
def calling(server, token="admin", service=Stub):
    with Connection([], token) as connection, connection.at(server.address, service) as stub:
        yield stub


def health(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30).status


def test_a_stranger_gets_health_and_nothing_else():
    with serving() as server:
        assert health(server) == health_pb2.HealthCheckResponse.SERVING
        server.set_serving(False)
        assert health(server) == health_pb2.HealthCheckResponse.NOT_SERVING
        with pytest.raises(errors.AuthError), calling(server, "wrong") as stub:
            stub.Once(b"")
        with pytest.raises(errors.AuthError), calling(server, "wrong") as stub:
            next(stub.Twice(b""))


def test_reflection_lists_the_services_for_those_with_a_token():
    def services(token):
        with calling(server, token, reflection_pb2_grpc.ServerReflectionStub) as stub:
            (reply,) = stub.ServerReflectionInfo(iter([reflection_pb2.ServerReflectionRequest(list_services="")]))
        return {service.name for service in reply.list_services_response.service}

    with serving() as server:
        assert services("reader") >= {"test.Service", "grpc.health.v1.Health"}
        with pytest.raises(errors.AuthError):
            services("wrong")


@pytest.mark.parametrize("guarded", ["/test.Service/Admin", "/test.Service/"])
def test_the_read_only_token_cannot_call_admin_methods(guarded):
    with serving(admin_methods=[guarded]) as server:
        with calling(server) as stub:
            assert stub.Admin(b"x") == b"x"
        with pytest.raises(errors.AccessError, match="Admin needs the admin token"), calling(server, "reader") as stub:
            stub.Admin(b"x")


def test_the_read_only_token_can_call_the_rest():
    with serving() as server, calling(server, "reader") as stub:
        assert list(stub.Twice(b"x")) == [b"x", b"x"]


@pytest.mark.parametrize("call", [lambda stub: stub.Once(b""), lambda stub: list(stub.Twice(b""))])
@pytest.mark.parametrize(
    ("raised", "caught", "text"),
    [
        (errors.DataError("bad \udcff name"), errors.DataError, r"^bad \\udcff name$"),
        (ValueError("subject " + "\u00e9" * 50_000 + " next step"), ValueError, "^subject \u00e9.* next step$"),
        (KeyError("oops"), errors.ShardfeedError, "KeyError: 'oops'"),
    ],
    ids=["ours", "long", "unexpected"],
)
def test_an_exception_reaches_the_caller_and_only_an_unexpected_one_is_logged(caplog, call, raised, caught, text):
    def fail(_):
        raise raised

    with serving(fail) as server, pytest.raises(caught, match=text), calling(server) as stub:
        call(stub)
    assert bool(caplog.records) == isinstance(raised, KeyError)


def test_an_oversized_request_is_refused():
    with serving(max_request_bytes=100) as server, pytest.raises(errors.LimitError), calling(server) as stub:
        stub.Once(bytes(101))


def test_health_and_refusals_are_answered_while_every_thread_is_taken():
    entered, released = threading.Event(), threading.Event()

    def block(request):
        entered.set()
        released.wait(60)
        return request

    with serving(block, threads=1) as server, calling(server) as stub:
        replies = stub.Twice(b"x")
        assert entered.wait(30)
        assert health(server) == health_pb2.HealthCheckResponse.SERVING
        with pytest.raises(errors.AuthError), calling(server, "wrong") as stranger:
            stranger.Once(b"", timeout=30)
        released.set()
        assert list(replies) == [b"x", b"x"]


def test_calls_past_those_that_may_wait_are_refused_and_the_others_are_all_answered():
    released = threading.Event()
    how = {"timeout": 150, "metadata": [("authorization", "Bearer reader")]}
    with (
        serving(lambda request: released.wait(150) and request, threads=2) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        once, ended = Stub(channel).Once, []
        try:
            calls = [once.future(b"x", **how) for _ in range(2 + 4096 + 10)]
            for call in calls:
                call.add_done_callback(ended.append)
            wait_until(lambda: len(ended) >= 10, "10 calls to be refused", 60)
            assert health(server) == health_pb2.HealthCheckResponse.SERVING
            with pytest.raises(errors.BusyError, match="4096 calls are waiting"), calling(server) as other:
                other.Once(b"x", timeout=30)
        finally:
            released.set()
        assert Counter(call.code().name for call in calls) == {"OK": 2 + 4096, "RESOURCE_EXHAUSTED": 10}
        assert once(b"x", **how) == b"x"


def test_a_burst_that_comes_while_the_server_is_held_up_loses_only_the_calls_past_8192():
    class Stall(grpc.GenericRpcHandler):
        """gRPC looks for a call's handler on the one thread that takes new calls."""

        def service(self, details):
            if details.method == "/test.Stall/Stall":
                entered.set()
                released.wait(150)

    entered, released, ended = threading.Event(), threading.Event(), []
    how = {"timeout": 150, "metadata": [("authorization", "Bearer reader")]}
    with (
        grpc_server("127.0.0.1", 0, SECURITY, [lambda it: it.add_generic_rpc_handlers([Stall()])]) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        check = health_pb2_grpc.HealthStub(channel).Check
        try:
            stall = channel.unary_unary("/test.Stall/Stall").future(b"", **how)
            assert entered.wait(60)
            calls = [check.future(health_pb2.HealthCheckRequest(), **how) for _ in range(8192 + 100)]
            for call in calls:
                call.add_done_callback(ended.append)
            wait_until(lambda: ended, "a call to be dropped", 60)
        finally:
            released.set()
        assert 8192 <= sum(call.code() == grpc.StatusCode.OK for call in calls) < len(calls)
        assert stall.code() == grpc.StatusCode.UNIMPLEMENTED


def test_a_port_in_use_is_an_error():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        for server in (serving(port=port), http_server(FastAPI(), "127.0.0.1", port, SECURITY)):
            with pytest.raises(errors.ShardfeedError, match=f"{port}: Address already in use"), server:
                pass


def test_tls_is_verified_on_both_ports(tmp_path):
    authority, files = trustme.CA(), {name: tmp_path / name for name in ("tls_cert", "tls_key", "tls_ca")}
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(files["tls_cert"])
    certificate.private_key_pem.write_to_path(files["tls_key"])
    authority.cert_pem.write_to_path(files["tls_ca"])
    security = Security("admin", **files)
    with serving(security=security) as server, http_server(FastAPI(), "127.0.0.1", 0, security) as http:
        with connect(security, []) as connection, connection.at(server.address, Stub) as stub:
            assert stub.Once(b"x") == b"x"
        with pytest.raises(errors.UnavailableError), calling(server) as unencrypted:
            unencrypted.Once(b"x", timeout=30)
        assert rest_client.get(http.address, "/openapi.json", "", tls=True, ca_file=str(files["tls_ca"]))[0] == 200
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            rest_client.get(http.address, "/openapi.json", "", tls=True)
