import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from shardfeed.errors import DeviceError
from shardfeed.transforms.normalize import Normalize
from tests.device.batches import batch_of, deliver, opened, placed
from tests.device.cases import INTERLEAVED, REALS
from tests.support.installing import REPOSITORY

TOKENS = np.array([[1, 65_535, 0], [2, 0, 0]], np.uint16)
LENGTHS = {"tokens": np.array([[2], [1]])}


def test_plain_numpy_is_passed_through_and_loads_no_framework():
    batches = iter([])
    with opened() as delivery:
        assert delivery.deliver(batches) is batches
    script = (
        "import sys, shardfeed.interop.convert; from shardfeed.device import delivery;"
        "delivery.open_delivery('cpu', None, {}, {}, {});"
        "assert not {'cupy', 'torch', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_normalize_then_cast():
    found = deliver(batch_of(x=INTERLEAVED), normalize={"x": Normalize(0.5, 0.25)}, cast={"x": np.float16})["x"]
    assert found.dtype == np.float16
    assert_allclose(found, (INTERLEAVED / 255 - 0.5) / 0.25, atol=1e-3)


@pytest.mark.parametrize(
    ("values", "dtype"), [([70_000], "int16"), ([-100], "uint64"), ([0.5], "int64"), ([np.nan], "int32"), ([2], "bool")]
)
def test_a_cast_never_changes_an_integer(values, dtype):
    with pytest.raises(ValueError, match=f"'x' holds {values[0]}, which {dtype} cannot"):
        deliver(batch_of(x=np.array(values)), cast={"x": dtype})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "cuda:N"),
        ({"framework": "tensorflow"}, "expected"),
        ({"cast": {"x": "int3"}}, "expected one of"),
        ({"cast": {"x": "bfloat16"}}, "needs framework"),
        ({"cast": {"x": "uint8"}, "normalize": {"x": Normalize(0, 1)}}, "expected a float"),
        ({"cast": {"text": "uint8"}}, "this batch's arrays"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message):
        deliver(batch_of(x=TOKENS, text=["a", "b"]), **options)


@pytest.mark.parametrize(
    ("module", "options", "command"),
    [
        ("cupy", {"device": "cuda"}, "pip install cupy-cuda12x"),
        ("torch", {"framework": "torch"}, "pip install torch"),
        ("jax", {"framework": "jax"}, "pip install jax"),
    ],
)
def test_a_missing_library_gives_its_install_command(monkeypatch, module, options, command):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DeviceError, match=command):
        opened(**options)


def test_no_gpu_is_an_error_and_no_fallback():
    if pytest.importorskip("cupy").cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(DeviceError, match=r"finds no GPU.*pip install"):
        opened("cuda")


def test_torch_shares_the_batchs_memory_at_any_strides():
    torch = pytest.importorskip("torch")
    image = INTERLEAVED[:2].copy(order="K")
    batch = batch_of(LENGTHS, image=image, tokens=TOKENS, text=["a", "b"])
    found = deliver(batch, framework="torch", cast={"tokens": torch.int64})
    assert (found["image"].data_ptr(), found["image"].stride()) == (image.ctypes.data, image.strides)
    assert torch.nn.Embedding(65_536, 1)(found["tokens"]).shape == (2, 3, 1)
    assert (found["text"], type(found.ids)) == (["a", "b"], np.ndarray)
    assert torch.equal(found.mask("tokens"), found["tokens"] > 0)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_slot_is_not_reused_while_a_framework_holds_it(slots, framework):
    pytest.importorskip(framework)
    memory = slots.lease(1)
    address = memory.ctypes.data
    found = deliver(batch_of(tokens=placed(memory, 64, TOKENS)), framework=framework)["tokens"]
    del memory
    assert (found.data_ptr() if framework == "torch" else found.unsafe_buffer_pointer()) == address + 64
    slots.lease(1)[...] = 0
    assert_array_equal(np.asarray(found), TOKENS)


def test_bfloat16_rounds_as_the_frameworks_do():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    values = np.append(REALS, np.nan).astype(np.float32)
    expected = torch.from_numpy(values).bfloat16().float().numpy()
    tensor = deliver(batch_of(x=values), framework="torch", cast={"x": "bfloat16"})["x"]
    array = deliver(batch_of(x=values), framework="jax", cast={"x": jax.numpy.bfloat16})["x"]
    assert (tensor.dtype, array.dtype) == (torch.bfloat16, jax.numpy.bfloat16)
    assert_array_equal(tensor.float().numpy(), expected)
    assert_array_equal(array.astype("float32"), expected)


def test_jax_takes_images_and_labels_and_gives_masks():
    jax = pytest.importorskip("jax")
    found = deliver(batch_of(LENGTHS, image=INTERLEAVED[:2], tokens=TOKENS, label=np.array([-100, 5])), framework="jax")
    assert_array_equal(jax.jit(lambda x: x + 0)(found["image"]), INTERLEAVED[:2])
    assert_array_equal(found["label"], np.array([-100, 5], np.int32), strict=True)
    assert isinstance(found.mask("tokens"), jax.Array)
    assert_array_equal(found.to("cpu").mask("tokens"), TOKENS > 0)


JAX_STEP = """
import jax, numpy as np
from tests.device.batches import batch_of, deliver

accelerator = jax.devices()[1]
jax.config.update("jax_default_device", accelerator)
batch = batch_of(x=np.ones((2, 3), np.float32), y=np.ones((2, 3), np.float32))
batch = deliver(batch, framework="jax", cast={"y": "bfloat16"})
for weights in (jax.numpy.ones(3), jax.device_put(np.ones(3), accelerator)):
    for array in (batch["x"], batch["y"], batch.mask("x")):
        for _ in range(2):  # the second call takes another path in JAX
            assert jax.jit(jax.numpy.dot)(array, weights).device == accelerator
"""


def test_a_jax_step_on_host_batches_runs_on_the_default_device():
    pytest.importorskip("jax")
    two_devices = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    subprocess.run([sys.executable, "-c", JAX_STEP], check=True, env=two_devices, cwd=REPOSITORY, timeout=120)


@pytest.mark.parametrize("value", [2**31, 0.1])
def test_jax_never_cuts_64_bits_silently(value):
    jax = pytest.importorskip("jax")
    with pytest.raises(ValueError, match="jax_enable_x64"):
        deliver(batch_of(x=np.array([value])), framework="jax")
    with pytest.raises(ValueError, match="jax_enable_x64"):
        opened(framework="jax", cast={"x": "int64"})
    with jax.enable_x64(True):
        assert deliver(batch_of(x=np.array([value])), framework="jax")["x"].tolist() == [value]


def test_moving_to_a_torch_device_makes_tensors_and_keeps_the_rest():
    torch = pytest.importorskip("torch")
    batch = batch_of(LENGTHS, tokens=TOKENS.astype(np.int64), text=["a", "b"], step=3)
    assert batch.to("cpu")["tokens"] is batch["tokens"]
    moved = batch.to(torch.device("cpu"), non_blocking=True).to("meta")
    assert (moved["tokens"].device.type, moved.mask("tokens").device.type) == ("meta", "meta")
    assert (moved["text"], moved.step) == (["a", "b"], 3)
