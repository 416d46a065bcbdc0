import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shardfeed import transforms as T
from tests.device.batches import batch_of, deliver
from tests.device.cases import CASES, IMAGENET, INTERLEAVED, SHAPES


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_gives_the_bits_of_the_cpu_path(cupy, case):
    fields, options = CASES[case]
    found = deliver(batch_of(**fields), device="cuda", **options)["x"]
    assert isinstance(found, cupy.ndarray)
    assert found.flags.c_contiguous
    assert_array_equal(found.get(), deliver(batch_of(**fields), **options)["x"], strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_gets_what_it_gets_on_the_cpu(torch, dtype):
    options = IMAGENET | {"framework": "torch", "cast": {"x": dtype}}
    found, expected = (deliver(batch_of({"x": SHAPES}, x=INTERLEAVED), device=at, **options) for at in ("cuda", "cpu"))
    assert found["x"].is_cuda
    assert torch.equal(found["x"].cpu(), expected["x"])
    assert torch.equal(found.mask("x").cpu(), expected.mask("x"))


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_a_loader_gives_the_same_epoch_on_either_device(feed, tmp_path, transport):
    np.save(tmp_path / "images.npy", np.random.default_rng(0).integers(0, 256, (300, 3, 64, 64), dtype=np.uint8))
    data = feed.register(str(tmp_path / "images.npy"))
    transform = {"value": [T.RandomCrop(56), T.Normalize((0.4, 0.5, 0.6), 0.2)]}
    options = {"transform": transform, "dtype": {"value": "float16"}, "transport": transport, "epoch": 0}
    with data.loader(32, **options) as on_cpu, data.loader(32, device="cuda", **options) as on_gpu:
        expected, found = list(on_cpu), list(on_gpu)
    assert len(found) == 10
    for batch, wanted in zip(found, expected, strict=True):
        assert_array_equal(batch.ids, wanted.ids)
        assert_array_equal(batch["value"].get(), wanted["value"], strict=True)
        assert_array_equal(batch.mask("value").get(), wanted.mask("value"))
