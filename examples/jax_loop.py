"""A JAX training loop that is compiled once.

    python examples/jax_loop.py [DATA]

DATA has an `image` of one size and a `label`.
"""

import argparse

import jax
import jax.numpy as jnp
import made_up

import shardfeed


def mean_loss(weights, batch, valid):
    scores = (batch["image"].reshape(len(valid), -1) / 255 - 0.5) @ weights
    losses = -jnp.take_along_axis(jax.nn.log_softmax(scores), batch["label"][:, None], 1)[:, 0]
    return losses.mean(where=valid)


@jax.jit
def train_step(weights, batch, valid):
    print("compiling")
    loss, gradient = jax.value_and_grad(mean_loss)(weights, batch, valid)
    return weights - 0.5 * gradient, loss


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", nargs="?")
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

with shardfeed.local() as feed:
    data = feed.register(options.data or made_up.images())
    # "fill" gives every batch one shape. On many hosts, add rank=jax.process_index(), world_size=jax.process_count().
    loader = data.loader(32, fields=["image", "label"], last_batch="fill", framework="jax")
    weights = jnp.zeros((data[0]["image"].size, options.classes))
    for epoch in range(options.epochs):
        for batch in loader:
            weights, loss = train_step(weights, dict(batch), batch.valid)  # a dict is a pytree, and a Batch is not
        print(f"epoch {epoch} loss {loss:.6f}")
