"""A user's module of transforms."""

import subprocess
from os import getcwd  # noqa: F401 - imported, and so not offered

import numpy as np


def invert_in_place(image, rng):
    image ^= 255
    return image


def add_noise(values, rng, most):
    return values + rng.integers(0, most, values.shape, dtype=values.dtype)


def spell(value, rng, **arguments):
    return np.frombuffer(repr(sorted(arguments.items())).encode(), np.uint8)


def flip_pair(image, mask, rng):
    return (image[::-1], mask[::-1]) if rng.random() < 0.5 else (image, mask)


_buffer = np.zeros(3 << 20, ">i2")


def grow_in_one_buffer(values, rng):
    _buffer[:] = values[0]
    return _buffer[: values[0] * 9000]


def use_tools(value, rng):
    """One tool reads its input to the end, and the other is ended by SIGTERM."""
    subprocess.run(["cat"], check=True, timeout=20)
    with subprocess.Popen(["sleep", "20"]) as tool:
        tool.terminate()
    return np.array([tool.returncode])


def green(image, rng):
    return image[:, :, 1]


def complain(value, rng, words):
    raise RuntimeError(words)


def reject_dark(image, rng):
    if np.mean(image) < 1:
        raise RuntimeError("too dark")
    return image


def forget_to_return(image, rng):
    pass


def rearrange(image, rng, axes, keep=None):
    return image[:keep, :keep].transpose(axes)


def to_float(image, rng, white):
    return (image * (white / 255)).astype(np.float32)
