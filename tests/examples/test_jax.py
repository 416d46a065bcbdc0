from importlib.util import find_spec

import numpy as np
import pytest

from tests.examples.launching import Linear, numbers, run


@pytest.mark.skipif(not find_spec("jax"), reason="needs jax")
def test_the_jax_loop_compiles_once_and_learns_nothing_from_filler(feed, pictures, tmp_path):
    path, images, labels = pictures
    output = run(tmp_path, "jax_loop.py", path)

    model, loader = Linear(np.zeros((10, 48))), feed.register(path).loader(32)
    losses = [[model.step(images[batch.ids], labels[batch.ids], 0.5) for batch in loader] for _ in range(3)]
    np.testing.assert_allclose(numbers(output, "epoch", "loss")[:, 1], [each[-1] for each in losses], atol=1e-4)
    assert output.count("compiling") == 1
