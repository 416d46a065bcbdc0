"""Pillow stands in for cykooz.resizer where that has no wheel."""

import subprocess
import sys

import numpy as np
import pytest

from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.transforms.image import resizer


@pytest.mark.skipif(resizer.LIBRARY == "pillow", reason="cykooz.resizer is not installed")
@pytest.mark.parametrize("interpolation", [Operation.BILINEAR, Operation.BICUBIC, Operation.LANCZOS, Operation.BOX])
@pytest.mark.parametrize(("dtype", "tolerance"), [("uint8", 2), ("uint16", 2), ("float32", 1e-3)])
def test_pillow_gives_nearly_the_same_pixels_for_any_channels(interpolation, dtype, tolerance):
    top = 65535 if dtype == "uint16" else 255
    for channels in range(1, resizer.MAX_CHANNELS + 1):
        image = np.random.default_rng(channels).uniform(0, top, (37, 53, channels)).astype(dtype)
        for size in ((37, 19), (80, 53)):
            found, expected = (
                resize(image, *size, interpolation) for resize in (resizer.with_pillow, resizer.resample)
            )
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=0, atol=tolerance)


@pytest.mark.parametrize(("machine", "outcome"), [("aarch64", "pillow"), ("x86_64", "ModuleNotFoundError")])
def test_only_a_platform_with_no_wheel_falls_back(machine, outcome):
    if sys.platform != "linux":
        pytest.skip("every Mac has a wheel")
    script = (
        f"import platform, sys; platform.machine = lambda: {machine!r}; sys.modules['cykooz_resizer'] = None\n"
        "from shardfeed_services.worker.transforms.image import resizer; print(resizer.LIBRARY)"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (ran.stdout + ran.stderr).splitlines()[-1].startswith(outcome)
