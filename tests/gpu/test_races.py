"""A long kernel is queued before each read, and each batch is dropped at once: the host runs far ahead of the GPU."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

ROWS = np.random.default_rng(0).integers(0, 1 << 20, (960, 8192), dtype=np.int32)
SUMS = ROWS.sum(axis=1, dtype=np.int64)
CYCLES = 20_000_000
SPIN = """
extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
"""


@pytest.fixture
def data(feed, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    return feed.register(str(tmp_path / "rows.npy"))


@pytest.mark.parametrize("transport", ["auto", "grpc"])
@pytest.mark.parametrize("own_streams", [0, 1, 3])
def test_cupy_reads_the_right_rows_late(cupy, data, transport, own_streams):
    spin = cupy.RawKernel(SPIN, "spin")
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(own_streams)] or [cupy.cuda.Stream.null]
    seen = []
    with data.loader(16, device="cuda", transport=transport) as loader:
        batches = loader.stream()
        for stream in itertools.islice(itertools.cycle(streams), 150):
            with stream:
                batch = next(batches)
                spin((1,), (1,), (np.int64(CYCLES),))
                seen.append((batch.ids, batch["value"].sum(axis=1, dtype=np.int64)))
                del batch
        cupy.cuda.Device().synchronize()
    for ids, sums in seen:
        assert_array_equal(sums.get(), SUMS[ids])


@pytest.mark.parametrize("own_streams", [0, 3])
def test_torch_reads_the_right_rows_late(torch, data, own_streams):
    streams = [torch.cuda.Stream() for _ in range(own_streams)] or [torch.cuda.default_stream()]
    seen = []
    with data.loader(16, device="cuda", framework="torch") as loader:
        batches = loader.stream()
        for stream in itertools.islice(itertools.cycle(streams), 150):
            with torch.cuda.stream(stream):
                batch = next(batches)
                torch.cuda._sleep(CYCLES)
                seen.append((batch.ids, batch["value"].sum(dim=1)))
                del batch
        torch.cuda.synchronize()
    for ids, sums in seen:
        assert_array_equal(sums.cpu().numpy(), SUMS[ids])


def test_kept_batches_outlive_the_loader(data):
    with data.loader(16, device="cuda") as loader:
        kept = list(loader)
    assert len(kept) == 60
    for batch in kept:
        assert_array_equal(batch["value"].get(), ROWS[batch.ids])
