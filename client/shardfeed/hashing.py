"""The hashes from which every key and seed comes."""

from __future__ import annotations

from hashlib import blake2b

import numpy as np
from numpy.typing import ArrayLike

from shardfeed.arrays import Ints, Seeds

GOLDEN = 0x9E3779B97F4A7C15
MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def derive(*parts: int | str) -> int:
    """A 64-bit key. Parts are framed with their type and length, so different lists never share an encoding."""
    digest = blake2b(digest_size=8)
    for part in parts:
        kind, text = (b"s", part.encode(errors="surrogatepass")) if isinstance(part, str) else (b"i", b"%d" % part)
        digest.update(b"%b%d:%b" % (kind, len(text), text))
    return int.from_bytes(digest.digest(), "little")


def mix(key: int | Seeds, values: ArrayLike) -> Seeds:
    """SplitMix64's output number `values` from state `key`, in at least one dimension. One key never collides."""
    state: Seeds = np.atleast_1d(values).astype(np.uint64)
    state *= np.uint64(GOLDEN)
    state = state + np.asarray(key, np.uint64)
    state ^= state >> np.uint64(30)
    state *= MULTIPLIERS[0]
    state ^= state >> np.uint64(27)
    state *= MULTIPLIERS[1]
    state ^= state >> np.uint64(31)
    return state


def call_seeds(seeds: Seeds, call: int) -> Ints:
    """For samples with these seeds, that of their call of a user's function with this number. NumPy takes 32 bits."""
    return ((seeds + np.uint64(call)) % np.uint64(1 << 32)).astype(np.int64)


def epoch_seeds(job_seed: int, epochs: ArrayLike) -> Seeds:
    """The seed of each of these epochs, which is also the seed of the stream's pass with that number."""
    return mix(derive(job_seed, "epoch"), epochs)


def epoch_seed(job_seed: int, epoch: int) -> int:
    """The seed that the coordinator issues for an epoch: an unsigned 64-bit number."""
    return int(epoch_seeds(job_seed, epoch)[0])
