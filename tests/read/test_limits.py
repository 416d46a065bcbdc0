"""Past a stated limit comes a refusal; below it, a greedy client starves nobody."""

import threading
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from shardfeed.errors import BusyError, LimitError
from shardfeed.v1 import worker_pb2 as pb
from shardfeed_services.worker.admission import Admission
from tests.faults.rig import OPTIONS
from tests.read.calling import Caller, outcome
from tests.support.cluster import http_get, wait_until

BEYOND = {
    "request bytes": (lambda caller: caller.request([0], windows=bytes(65 << 20)), "larger than max"),
    "rows": (lambda caller: caller.request(np.zeros(2**20 + 1)), "1,048,576 rows"),
    "values": (lambda caller: caller.request(np.zeros(2**20), columns=9), "8,388,608 values"),
    "columns": (lambda caller: caller.request([0], columns=4097), "from 1 to 4096"),
    "spec": (lambda caller: caller.request([0], field="x" * (5 << 20)), "4,194,304"),
    "padding": (lambda caller: caller.request([0] * 99, padding={"to": [2**32 - 1]}, steps=[99]), "1,073,741,824"),
}


@pytest.mark.parametrize("limit", BEYOND)
def test_a_request_past_a_limit_is_refused_without_the_memory_that_it_asks_for(alone, caller, limit):
    make, text = BEYOND[limit]
    status, details = outcome(caller.read, make(caller))
    assert status in ("OUT_OF_RANGE", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED") and text in details
    assert psutil.Process(alone.workers[0].pid).memory_info().rss < 1 << 30
    assert caller.read(caller.request([5])).data == alone.rows[5].tobytes()


def test_a_greedy_client_is_refused_while_others_and_health_checks_are_served(alone, caller, gate):
    gate.close()
    calls = [caller.start(caller.request([7], operations=[gate.message])) for _ in range(600)]
    wait_until(lambda: sum(call.done() for call in calls) == 600 - 64, "all but 64 calls to be refused")
    assert caller.healthy() and http_get(alone.workers[0].http_address, "/healthz") == b"ok"
    with alone.trainers() as others:
        others.advance()
    gate.open()
    statuses = [outcome(list, call)[0] for call in calls]
    assert (statuses.count("OK"), statuses.count("RESOURCE_EXHAUSTED")) == (64, 600 - 64)


def test_calls_that_never_send_their_request_count_against_their_client_alone(alone, caller):
    over = threading.Event()
    read = caller.channel.stream_unary("/shardfeed.v1.Worker/Read")
    try:
        calls = [read.future(iter(over.wait, True), **caller.how) for _ in range(300)]
        wait_until(lambda: sum(call.done() for call in calls) == 300 - 64, "all but 64 calls to be refused")
        with Caller(alone) as other:
            assert outcome(other.read, other.request([1]))[0] == "OK"
    finally:
        over.set()
    assert {outcome(call.result)[0] for call in calls} == {"RESOURCE_EXHAUSTED", "INVALID_ARGUMENT"}


def test_streams_are_limited_for_each_client_and_in_all_and_free_their_threads(alone, caller, gate):
    worker = psutil.Process(alone.workers[0].pid)
    idle = worker.num_threads()
    gate.close()
    with alone.connect() as feed, feed.dataset("tokens").loader(**OPTIONS) as loader:
        request = {"job": loader.job, "spec": {"transforms": [{"fields": ["value"], "operations": [gate.message]}]}}
        with ExitStack() as stack:
            clients = [stack.enter_context(Caller(alone)) for _ in range(2)]
            streams = [client.stream(**request) for client in clients for _ in range(40)]
            wait_until(lambda: sum(stream.done() for stream in streams) == 16, "8 streams of each to be refused")
            assert all("already has 32" in stream.details() for stream in streams if stream.done())
            assert caller.healthy() and outcome(caller.read, caller.request([1]))[0] == "OK"
            wait_until(lambda: worker.num_threads() > idle + 64 * 4, "the streams' threads to start")
            assert "64 streams" in outcome(next, caller.stream(**request))[1]
            busy = worker.num_threads()
        gate.open()
        wait_until(lambda: worker.num_threads() < busy - 64 * 3, "the streams' threads to end")
        assert next(caller.stream(**request)).step == 0


@pytest.mark.parametrize("width", [1 << 28, 2**32 - 1])
def test_a_stream_whose_batches_would_fill_the_memory_is_refused(alone, caller, width):
    with alone.connect() as feed, feed.dataset("tokens").loader(**OPTIONS) as loader:
        spec = pb.BatchSpec(columns=[{"name": "value", "padding": {"to": [width]}}])
        assert outcome(next, caller.stream(job=loader.job, spec=spec))[0] == "OUT_OF_RANGE"


def test_memory_is_shared_out_and_comes_back_once_the_work_and_the_call_have_both_ended():
    admission, ends = Admission(100), []

    def admit(client):
        return admission.admit(client, lambda end: ends.append(end) or True)

    with admit("a") as first, admit("a") as second, admit("b") as other:
        with pytest.raises(LimitError):
            first(51)
        first(30)
        with pytest.raises(BusyError):
            second(21)
        second(20)
        other(50)
    with admit("c") as third:
        with pytest.raises(BusyError):
            third(1)
        ends[0]()
        third(30)
