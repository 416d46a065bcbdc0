"""What real trainers do beside a loader: JAX, CUDA graphs, and a model that learns."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shardfeed import transforms as T

IMAGES = np.random.default_rng(0).integers(0, 256, (512, 3, 32, 32), dtype=np.uint8)


@pytest.fixture
def data(feed, tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    return feed.register(str(tmp_path / "images.npy"))


@pytest.fixture
def jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip("jax")
    if module.default_backend() != "gpu":
        pytest.skip("needs a CUDA build of JAX")
    return module


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_jax_step_runs_on_the_gpu_and_reads_the_right_rows_late(jax, data, device):
    @jax.jit
    def step(images, weights):
        weights = jax.lax.fori_loop(0, 20, lambda _, it: jax.numpy.tanh(it @ it), weights)
        return images.astype("int32").sum((1, 2, 3)) + (weights[0, 0] > 2), weights

    weights, seen = np.ones((2048, 2048), np.float32), []
    with data.loader(8, device=device, framework="jax") as loader:
        for batch in loader:
            sums, weights = step(batch["value"], weights)
            seen.append((batch.ids, sums))
    assert len(seen) == 64
    for ids, sums in seen:
        assert {each.platform for each in sums.devices()} == {"gpu"}
        assert_array_equal(sums, IMAGES[ids].sum((1, 2, 3)))


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_a_graph_is_captured_while_a_loader_reads_ahead_and_pins(torch, feed, tmp_path, transport):
    rows = np.random.default_rng(0).integers(0, 100, (1024, 1 << 16), dtype=np.int32)
    np.save(tmp_path / "rows.npy", rows)
    static = torch.zeros((16, 1 << 16), dtype=torch.int32, device="cuda")
    static.sum(1)
    options = {"device": "cuda", "framework": "torch", "transport": transport}
    with feed.register(str(tmp_path / "rows.npy")).loader(16, **options) as loader:
        for batch in loader:
            static.copy_(batch["value"])
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                for _ in range(200):
                    sums = static.sum(1)
            graph.replay()
            assert_array_equal(sums.cpu().numpy(), rows[batch.ids].sum(1))


def test_copies_are_normalized_as_on_the_cpu(torch, data):
    stages = [T.On("value", T.RandomCrop(16), T.Normalize((0.4, 0.5, 0.6), 0.2), to="crops", copies=3)]
    found, expected = (data.get(range(8), transform=stages, framework="torch", device=at) for at in ("cuda", "cpu"))
    assert found["crops"].shape == (8, 3, 3, 16, 16)
    assert torch.equal(found["crops"].cpu(), expected["crops"])


def test_a_model_learns_the_same_from_batches_on_either_device(torch, data):
    def train(device):
        torch.manual_seed(0)
        model = torch.nn.Linear(3 * 32 * 32, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 1e-4)
        options = {"transform": {"value": [T.Normalize(0.5, 0.25)]}, "device": device, "framework": "torch", "epoch": 0}
        with data.loader(32, **options) as loader:
            for batch in loader:
                optimizer.zero_grad()
                (model(batch["value"].cuda().flatten(1)) - 1).square().mean().backward()
                optimizer.step()
        return model.weight.detach().cpu()

    assert torch.equal(train("cuda"), train("cpu"))
