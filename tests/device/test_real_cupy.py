"""The real CuPy and NVRTC over a mock runtime. This checks our use of CUDA's API, not what a real GPU does."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.installing import REPOSITORY


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    if pytest.importorskip("cupy").cuda.is_available():
        pytest.skip("there is a GPU, whose driver the mock cannot replace")
    if not shutil.which("c++"):
        pytest.skip("the mock runs kernels through a C++ compiler, and there is none")
    command = [sys.executable, "-m", "tests.device.under_mock_runtime"]
    environment = os.environ | {"CUPY_CACHE_DIR": str(tmp_path_factory.mktemp("kernels"))}
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY, env=environment, timeout=170))


@pytest.mark.parametrize(
    ("trainer", "batches", "contexts", "current"),
    [
        ("none set", [1, 1], [1], 1),
        ("set after the loader is made", [3, 3], [3], 3),
        ("set to 0", [0], [0], 0),
        ("set after a first look", [1, 2], [1, 2], 2),
        ("named", [2, 2], [2], 2),
        ("named, with another set", [2, 2], [2, 3], 3),
    ],
)
def test_local_rank_1_gets_its_batches_on_its_gpu_and_touches_no_other(found, trainer, batches, contexts, current):
    assert found[trainer] == {"batches": batches, "contexts": contexts, "current": current}


def test_moving_a_batch_touches_no_other_gpu(found):
    assert found["moved"] == {"batches": [1], "contexts": [1]}


def test_every_copy_is_from_pinned_memory(found):
    assert found["pageable copies"] == 0


def test_pinning_does_not_break_a_graph_capture(found):
    assert {tuple(call) for call in found["capture"]["calls"]} == {("allocate", True), ("pin", True), ("unpin", True)}
    assert found["capture"]["mode"] == 0


@pytest.mark.parametrize("lack", ["no NVRTC", "no headers"])
def test_a_missing_compiler_is_a_device_error_with_the_install_command(found, lack):
    assert "(it is missing); run: pip install cupy-cuda12x 'cuda-toolkit[cudart,nvrtc]==12.*'" in found[lack]
