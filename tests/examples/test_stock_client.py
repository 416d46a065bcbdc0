"""A client that has only the generated stubs gets the loader's batches."""

import re
import shutil
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import shardfeed.v1
from shardfeed.transforms import RandomCrop
from shardfeed.v1 import coordinator_pb2, coordinator_pb2_grpc, jobs_pb2, jobs_pb2_grpc, worker_pb2, worker_pb2_grpc
from tests.examples.launching import run
from tests.support.corpus import Corpus, padded
from tests.transforms.harness import compile_transforms

Code = grpc.StatusCode


class Stock:
    """Plain channels to the coordinator and to a worker that can read `path`."""

    def __init__(self, feed, channels, job):
        self.token, self.job = [("authorization", f"Bearer {feed.token}")], job
        self._open = lambda address: channels.append(grpc.insecure_channel(address)) or channels[-1]
        self.coordinator = self._open(feed.address)

    def join(self, data, **order):
        stub = coordinator_pb2_grpc.CoordinatorStub(self.coordinator)
        view = stub.Lookup(coordinator_pb2.LookupRequest(name=data.name), metadata=self.token)
        request = jobs_pb2.JoinRequest(name=self.job, view=view, order=order)
        jobs_pb2_grpc.JobsStub(self.coordinator).Join(request, metadata=self.token)
        routes = stub.GetRoutes(coordinator_pb2.RoutesRequest(dataset=view.dataset), metadata=self.token)
        self.worker = self._open(routes.workers[0].address)

    def batches(self, **request):
        request = worker_pb2.BatchesRequest(**{"job": self.job} | request)
        return list(worker_pb2_grpc.WorkerStub(self.worker).StreamBatches(request, metadata=self.token, timeout=60))


@pytest.fixture
def stock(feed, tmp_path):
    channels = []
    yield Stock(feed, channels, tmp_path.name)
    for channel in channels:
        channel.close()


@pytest.fixture
def corpus(tmp_path, request):
    return Corpus(tmp_path, np.random.default_rng(list(request.node.nodeid.encode())))


def array(tensor):
    return np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape)


def assert_same(messages, batches):
    assert batches
    for message, batch in zip(messages, batches, strict=True):
        assert (message.epoch, message.step, set(message.fields)) == (batch.epoch, batch.step, set(batch))
        pairs = [(getattr(message, name), getattr(batch, name)) for name in ("ids", "positions", "valid")]
        pairs += [(message.fields[name], batch[name]) for name in batch]
        pairs += [(message.shapes[name], shapes) for name, shapes in batch.shapes.items()]
        for tensor, value in pairs:
            if isinstance(value, list):
                assert [item.decode() if tensor.dtype == "text" else item for item in tensor.items] == value
            else:
                np.testing.assert_array_equal(array(tensor), value, strict=True)


def test_the_example_runs_with_no_part_of_the_library(feed, tmp_path):
    package = tmp_path / "stubs" / "shardfeed"
    shutil.copytree(Path(shardfeed.v1.__file__).parent, package / "v1", ignore=shutil.ignore_patterns("__*"))
    (package / "__init__.py").write_text("print('only stubs')")
    where = {"SHARDFEED_ADDRESS": feed.address, "SHARDFEED_TOKEN": feed.token, "PYTHONPATH": str(package.parent)}
    output = run(tmp_path, "stock_client.py", "--rank=1", "--world-size=3", "--epoch=2", "--step=1", **where)

    loader = feed.register(tmp_path / "example-data" / "images.npz").loader(32, rank=1, world_size=3, epoch=2)
    expected = [f"epoch 2 step {batch.step} ids {batch.ids.tolist()}" for batch in loader][1:]
    assert re.findall(r"epoch .*]", output) == expected
    assert output.startswith("only stubs")


@pytest.mark.parametrize(
    ("order", "options"),
    [
        ({"batch_size": 4}, {}),
        ({"batch_size": 4, "seed": 7, "last_batch": "LAST_BATCH_FILL"}, {"last_batch": "fill"}),
        ({"max_tokens": 90, "bucket_by": "value"}, {}),
        ({"batch_size": 2, "pack": 64, "pack_separator": 0}, {}),
        ({"batch_size": 2, "pack": 64, "pack_mode": "PACK_MODE_BEST_FIT"}, {"pack_mode": "best_fit"}),
    ],
)
def test_streams_equal_the_loader_from_any_step(feed, corpus, stock, order, options):
    data = feed.register(corpus.sequences(61)[0], name=stock.job, dtype="int32")
    stock.join(data, world_size=2, **order)
    for epoch, rank in (0, 0), (3, 1):
        expected = list(data.loader(**order | options, epoch=epoch, rank=rank, world_size=2))
        for step in 0, 2, len(expected) - 1:
            assert_same(stock.batches(epoch=epoch, rank=rank, step=step), expected[step:])
        assert stock.batches(epoch=epoch, rank=rank, step=len(expected)) == []


def test_padding_follows_the_spec_and_values_are_those_in_the_lmdb(feed, corpus, stock):
    path, rows = corpus.sequences(10)
    stock.join(feed.register(path, name=stock.job, dtype="int32"), batch_size=10, world_size=1)
    [batch] = stock.batches(spec={"columns": [{"name": "value", "padding": {"integer": -1, "to": [48], "left": True}}]})
    assert sorted(array(batch.ids)) == list(range(10))
    assert array(batch.fields["value"]).tolist() == padded([rows[i] for i in array(batch.ids)], 48, -1, True).tolist()


def test_images_come_transformed_or_as_their_files(feed, corpus, stock):
    data = feed.register(corpus.pictures(9)[0], name=stock.job)
    stock.join(data, batch_size=4, world_size=1)
    transform = {"image": [RandomCrop(6)]}
    transforms, _ = compile_transforms(transform, data.view.fields)
    assert_same(stock.batches(spec={"transforms": transforms}), list(data.loader(4, transform=transform, epoch=0)))
    encoded = stock.batches(spec={"columns": [{"name": "image", "form": "ENCODED"}]})
    assert_same(encoded, list(data.loader(4, fields="image", decode=False, epoch=0)))


def test_wrong_arguments_are_refused_and_the_worker_serves_on(feed, corpus, stock):
    data = feed.register(corpus.sequences(10, shortest=5)[0], name=stock.job, dtype="int32")
    stock.join(data, batch_size=4, world_size=1)
    for request, code, reason in [
        ({"job": "nobody's"}, Code.NOT_FOUND, "nobody's"),
        ({"rank": 1}, Code.INVALID_ARGUMENT, "rank is 1"),
        ({"step": 4}, Code.INVALID_ARGUMENT, "step is 4"),
        ({"step": 2**64 - 1}, Code.INVALID_ARGUMENT, "step is"),
        ({"epoch": 2**64 - 1}, Code.INVALID_ARGUMENT, "epoch"),
        ({"spec": {"columns": [{"name": "valeu"}]}}, Code.INVALID_ARGUMENT, "valeu"),
        ({"spec": {"columns": [{"name": "value", "form": "KEYS"}]}}, Code.INVALID_ARGUMENT, "VALUES"),
        ({"spec": {"columns": [{"name": "value", "padding": {"to": [2]}}]}}, Code.DATA_LOSS, "pad_to=2"),
        ({"spec": {"transforms": [{"fields": ["image"], "operations": [{}]}]}}, Code.INVALID_ARGUMENT, "image"),
    ]:
        with pytest.raises(grpc.RpcError) as refusal:
            stock.batches(**request)
        assert refusal.value.code() == code, request
        assert reason in refusal.value.details()
    for batch_size, code in (0, Code.INVALID_ARGUMENT), (5, Code.FAILED_PRECONDITION):
        with pytest.raises(grpc.RpcError) as refusal:
            stock.join(data, batch_size=batch_size, world_size=1)
        assert refusal.value.code() == code
    assert len(stock.batches()) == 3
    stock.token = []
    with pytest.raises(grpc.RpcError) as refusal:
        stock.batches()
    assert refusal.value.code() == Code.UNAUTHENTICATED


def test_health_needs_no_token_and_reflection_describes_every_call(feed, corpus, stock):
    stock.join(feed.register(corpus.datums(3)[0], name=stock.job), batch_size=1, world_size=1)
    for channel, names in (stock.coordinator, ["Coordinator", "Jobs"]), (stock.worker, ["Worker"]):
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
        assert health.status == health.SERVING
        services = [f"shardfeed.v1.{name}" for name in names]
        questions = [reflection_pb2.ServerReflectionRequest(list_services="")]
        questions += [reflection_pb2.ServerReflectionRequest(file_containing_symbol=name) for name in services]
        ask = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        listed, *files = ask(iter(questions), metadata=stock.token, timeout=60)
        assert {service.name for service in listed.list_services_response.service} >= set(services)
        for name, reply in zip(services, files, strict=True):
            described = descriptor_pool.Default().FindServiceByName(name).file.serialized_pb
            assert described in reply.file_descriptor_response.file_descriptor_proto
        with pytest.raises(grpc.RpcError) as refusal:
            list(ask(iter(questions), timeout=60))
        assert refusal.value.code() == Code.UNAUTHENTICATED


def test_labels_and_masks_are_known_by_name_with_no_spec(feed, corpus, stock):
    rows = [[5], [6, 7]]
    data = feed.register(corpus.table(chosen_labels=rows, special_tokens_mask=[[0], [0, 0]]), name=stock.job)
    stock.join(data, batch_size=2, world_size=1)
    [batch] = stock.batches()
    short = array(batch.ids).tolist().index(0)
    found = {name: array(tensor)[short].tolist() for name, tensor in batch.fields.items()}
    assert found == {"chosen_labels": [5, -100], "special_tokens_mask": [0, 1]}
