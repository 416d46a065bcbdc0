"""A client of one worker that has only the proto."""

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shardfeed.v1 import worker_pb2 as pb
from shardfeed.v1.worker_pb2_grpc import WorkerStub

SECONDS = 100


class Caller:
    """One connection, which is what a worker counts as one client."""

    def __init__(self, rig):
        options = {"use_local_subchannel_pool": 1, "max_receive_message_length": -1, "enable_http_proxy": 0}
        self.channel = grpc.insecure_channel(rig.workers[0].address, [(f"grpc.{k}", v) for k, v in options.items()])
        self.stub = WorkerStub(self.channel)
        self.how = {"timeout": SECONDS, "metadata": [("authorization", f"Bearer {rig.read_token}")]}
        self.datasets = {dataset["name"]: dataset["id"] for dataset in rig.get("/v1/datasets")["items"]}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def request(self, ids, dataset="tokens", field="value", columns=1, padding=None, operations=(), **more):
        batch = pb.BatchSpec(columns=[pb.Column(name=f"c{number}", padding=padding) for number in range(columns)])
        if operations:
            batch.transforms.add(fields=["c0"], operations=operations)
        inputs = [pb.ReadSpec.Input(field=field)] * columns
        spec = pb.ReadSpec(datasets=[self.datasets[dataset]], batch=batch, inputs=inputs)
        ids = np.asarray(ids, np.int64).tobytes()
        return pb.ReadRequest(spec=spec, ids=[ids], seeds=ids if operations else None, **more)

    def read(self, request):
        return merged(self.stub.Read(request, **self.how))

    def start(self, request):
        return self.stub.Read(request, **self.how)

    def stream(self, **request):
        return self.stub.StreamBatches(pb.BatchesRequest(**request), **self.how)

    def healthy(self):
        reply = health_pb2_grpc.HealthStub(self.channel).Check(health_pb2.HealthCheckRequest(), SECONDS)
        return reply.status == reply.SERVING


def merged(replies):
    """A Read's replies as one, with all the data."""
    *pieces, last = replies
    last.data = b"".join(piece.data for piece in pieces)
    return last


def outcome(call, *arguments):
    """The name of a call's status, and its text."""
    try:
        call(*arguments)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    return "OK", ""
