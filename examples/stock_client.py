"""A client made of the proto alone, to translate into another language. It gets the batches that a loader would.

    shardfeed serve --root . &
    SHARDFEED_TOKEN=... python examples/stock_client.py [DATA]

Of Shardfeed it imports only what protoc generates from proto/; docs/grpc.md has the command.
"""

import argparse
import os
import time

import grpc
import made_up
import numpy as np

from shardfeed.v1 import coordinator_pb2, coordinator_pb2_grpc, jobs_pb2, jobs_pb2_grpc, worker_pb2, worker_pb2_grpc

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", nargs="?", help="a path as the workers see it")
parser.add_argument("--job", default="stock-client")
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--pack", type=int, default=0, help="a row length, for sequences")
parser.add_argument("--rank", type=int, default=0)
parser.add_argument("--world-size", type=int, default=1)
parser.add_argument("--epoch", type=int, default=0)
parser.add_argument("--step", type=int, default=0)
options = parser.parse_args()

TOKEN = [("authorization", f"Bearer {os.environ['SHARDFEED_TOKEN']}")]
TRY_AGAIN = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)


def channel(address):
    return grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])


def array(tensor):
    if tensor.dtype in ("text", "bytes"):
        return np.array(tensor.items, object)
    return np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape)


def batches(coordinator, dataset, request):
    """The rest of an epoch. If a worker fails, another takes over at the next step."""
    for attempt in range(20):
        routes = coordinator.GetRoutes(coordinator_pb2.RoutesRequest(dataset=dataset.id), metadata=TOKEN)
        try:
            if routes.workers:
                with channel(routes.workers[(request.rank + attempt) % len(routes.workers)].address) as worker:
                    for batch in worker_pb2_grpc.WorkerStub(worker).StreamBatches(request, metadata=TOKEN):
                        request.step = batch.step + 1
                        yield batch
                return
        except grpc.RpcError as error:
            if error.code() not in TRY_AGAIN:
                raise
        time.sleep(0.5)
    raise SystemExit(f"no worker gave step {request.step}")


with channel(os.environ.get("SHARDFEED_ADDRESS", "127.0.0.1:7400")) as to_coordinator:
    coordinator = coordinator_pb2_grpc.CoordinatorStub(to_coordinator)
    origin = {"paths": [options.data or str(made_up.images())]}
    *_, registered = coordinator.Register(coordinator_pb2.RegisterRequest(origin=origin), metadata=TOKEN)

    order = {"batch_size": options.batch_size, "world_size": options.world_size, "pack": options.pack}
    join = jobs_pb2.JoinRequest(name=options.job, view={"dataset": registered.dataset.id}, order=order)
    join.rank = options.rank
    jobs_pb2_grpc.JobsStub(to_coordinator).Join(join, metadata=TOKEN)

    request = worker_pb2.BatchesRequest(job=options.job, epoch=options.epoch, rank=options.rank, step=options.step)
    for batch in batches(coordinator, registered.dataset, request):
        fields = {name: array(tensor) for name, tensor in batch.fields.items()}  # a model's step goes here
        shapes = {name: fields[name].shape for name in sorted(fields)}
        print(f"epoch {batch.epoch} step {batch.step} ids {array(batch.ids).tolist()} {shapes}")
