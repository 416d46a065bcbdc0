import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shardfeed.device.cuda import kernel
from shardfeed.schema import casts
from shardfeed.transforms.normalize import Normalize, coefficients
from tests.device.batches import batch_of, deliver
from tests.device.cases import CASES, IMAGENET, INTERLEAVED, REALS


def test_nvrtc_compiles_every_variant():
    nvrtc = pytest.importorskip("cupy.cuda").nvrtc
    headers = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    if headers is None:
        pytest.skip("the CUDA headers are not installed")
    scaled = coefficients(Normalize([0.1, 0.2, 0.3], 0.5), np.uint8, 3)
    variants = [
        kernel.source_code(source, target, numbers)
        for source, target, numbers in itertools.product(casts.DTYPES, casts.DTYPES, (None, scaled))
        if source != "bfloat16" and ("float" in target if numbers else not casts.needs_check(np.dtype(source), target))
    ]
    # As one program, since reading the header takes longer than any kernel.
    code = "#include <cuda_fp16.h>\n" + "".join(
        f"namespace v{at} {{\n{variant.replace(kernel.NAME, f'kernel{at}')}\n}}\n"
        for at, variant in enumerate(variants)
    )
    program = nvrtc.createProgram(code, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, [f"-I{headers}", "-arch=compute_75"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    ptx = nvrtc.getPTX(program).decode()
    nvrtc.destroyProgram(program)
    assert ptx.count(".entry") == len(variants) > 100
    assert "fma." not in ptx


@pytest.mark.parametrize("case", CASES)
def test_the_kernels_source_gives_the_bits_of_the_cpu_path(fake_gpu, case):
    gpu, (fields, options) = fake_gpu(), CASES[case]
    found = deliver(batch_of(**fields), device="cuda", **options)
    assert_array_equal(found["x"].get(), deliver(batch_of(**fields), **options)["x"], strict=True)
    assert len(gpu.transfers) == (case != "empty")


@pytest.mark.parametrize(("values", "options"), [(INTERLEAVED, IMAGENET), (REALS, {})])
def test_torch_gets_bfloat16_that_was_made_on_its_own_stream(fake_gpu, monkeypatch, values, options):
    torch = pytest.importorskip("torch")
    gpu = fake_gpu()
    stream = gpu.new_stream()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=stream.handle))
    found = deliver(batch_of(x=values), device="cuda", framework="torch", cast={"x": "bfloat16"}, **options)["x"]
    assert torch.equal(found, torch.from_numpy(deliver(batch_of(x=values), **options)["x"]).float().bfloat16())
    assert found.data_ptr() in gpu.allocated
    assert (gpu.current[-1].queued, stream.queued) == (0, 2)


def test_jax_never_keeps_memory_that_the_pool_will_reuse(fake_gpu, monkeypatch):
    jax = pytest.importorskip("jax")
    gpu = fake_gpu()
    monkeypatch.setattr(jax, "local_devices", lambda backend: jax.devices("cpu"))
    found = deliver(batch_of(x=INTERLEAVED, label=np.arange(4)), device="cuda", framework="jax")
    for memory in gpu.memory:
        memory[...] = 0
    assert_array_equal(found["x"], INTERLEAVED)
    assert_array_equal(found["label"], np.arange(4, dtype=np.int32), strict=True)
