"""Runs the examples as a user would, and does their arithmetic again in NumPy."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support.cluster import free_port

EXAMPLES = Path(__file__).parents[2] / "examples"
ON_THIS_CPU = {
    "ACCELERATE_USE_CPU": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "HF_HUB_OFFLINE": "1",
    "JAX_PLATFORMS": "cpu",
    "MASTER_ADDR": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
}


def command(script, *arguments, processes=None):
    """With `processes`, under torchrun."""
    torchrun = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    launcher = [*torchrun, f"--nproc-per-node={processes}"] if processes else []
    return [sys.executable, *launcher, str(EXAMPLES / script), *map(str, arguments)]


def run(folder, script, *arguments, processes=None, **environment):
    """What it printed."""
    words = command(script, *arguments, processes=processes)
    environment = os.environ | ON_THIS_CPU | environment
    with subprocess.Popen(
        words, cwd=folder, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            output, errors = process.communicate(timeout=170)
        finally:
            process.terminate()  # torchrun passes this on to its ranks
    assert process.returncode == 0, output + errors
    return output


def numbers(output, *names):
    """A row for each line that gives these values, as in "epoch 1 step 2"."""
    found = re.findall("^" + " ".join(rf"{name} (\S+)" for name in names), output, re.MULTILINE)
    assert found, output
    return np.array(found, float)


class Linear:
    """The examples' model, and SGD on its mean cross-entropy."""

    def __init__(self, weight, bias=None, momentum=0.0):
        self.weight = np.array(weight, float)
        self.bias = None if bias is None else np.array(bias, float)
        self._momentum, self._velocity = momentum, [0.0, 0.0]

    @classmethod
    def as_torch_starts(cls, pixels, momentum=0.0):
        import torch

        torch.manual_seed(0)
        return cls(*(value.numpy() for value in torch.nn.Linear(pixels, 10).state_dict().values()), momentum)

    def chances(self, images):
        scores = np.exp(_inputs(images) @ self.weight.T + (0 if self.bias is None else self.bias))
        return scores / scores.sum(1, keepdims=True)

    def loss(self, images, labels):
        return -np.log(self.chances(images)[np.arange(len(labels)), labels]).mean()

    def correct(self, images, labels):
        return (self.chances(images).argmax(1) == labels).sum()

    def step(self, images, labels, rate):
        """The loss before the step."""
        loss, error = self.loss(images, labels), (self.chances(images) - np.eye(10)[labels]) / len(labels)
        gradients = error.T @ _inputs(images), error.sum(0)
        self._velocity = [self._momentum * old + new for old, new in zip(self._velocity, gradients, strict=True)]
        self.weight -= rate * self._velocity[0]
        if self.bias is not None:
            self.bias -= rate * self._velocity[1]
        return loss


def _inputs(images):
    return images.reshape(len(images), -1) / 255 - 0.5
