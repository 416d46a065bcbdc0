"""The samples of the MDS benchmark, and the check of an epoch. The peer's interpreter imports it too."""

import numpy as np

BATCH_SIZE = 256
_TOKENS = {"id": "int", "tokens": "ndarray:int32:512"}
WORKLOADS = {
    "tokens": {"columns": _TOKENS},
    "zstd": {"columns": _TOKENS, "compression": "zstd"},
    "text": {"columns": {"id": "int", "text": "str"}},
}
"""By name, the arguments of MDSWriter."""

_POOL = np.random.default_rng(0).integers(0, 50_000, 1 << 20, np.int32)
_WORDS = " ".join(map(str, _POOL[: 1 << 18]))


def sample(name: str, id: int) -> dict:
    start = id * 7919 % (len(_POOL) - 2048)
    if name == "text":
        return {"id": id, "text": _WORDS[start : start + 200 + id % 1600]}
    return {"id": id, "tokens": _POOL[start : start + 512]}


def check_epoch(name: str, count: int, batches) -> None:
    """Every sample must come once, shuffled, and the first of each batch is compared in full."""
    field, ids = "text" if name == "text" else "tokens", []
    for batch in batches:
        if not np.array_equal(batch[field][0], sample(name, int(batch["id"][0]))[field]):
            raise ValueError(f"sample {batch['id'][0]} has a wrong {field}")
        ids += batch["id"].tolist()
    if sorted(ids) != list(range(count)) or ids == sorted(ids):
        raise ValueError(f"the epoch has {len(ids)} samples, expected each of {count} once, shuffled")
