"""The datasets, views and loaders that a release records, and what is noted of them.

The release and today's code both run this file, so it uses only the public API. Add cases freely, but change none:
a stored state means something only to the loader that saved it.
"""

import functools
import hashlib

import numpy as np

import shardfeed
from shardfeed import transforms as T

# The path within the data's folder, and the options.
DATASETS = {
    "datums": ("datums", {}),
    "photos": ("photos", {}),
    "masks": ("masks", {}),
    "listed": ("listed.txt", {}),
    "shards": ("shards/part-{0..2}.tar", {}),
    "zipped": ("zipped.tgz", {}),
    "arrays": ("arrays.npz", {}),
    "short": ("short.idx", {}),
    "long": ("long.idx", {}),
    "flat": ("flat.bin", {"dtype": "uint16", "length": 9, "overlap": 1}),
    "records": ("records.tfrecord", {}),
    "chats": ("chats.parquet", {}),
    "texts": ("texts.arrow", {}),
    "many": ("many.npy", {}),
    "large": ("large.npy", {}),
}

VIEWS = {
    "slice": lambda data: data("datums")[50:3:-2],
    "selection": lambda data: data("arrays").select([7, 3, 3, 19, 0, 11, 22, 5, 7, 14, 2, 9, 21]),
    "split": lambda data: data("datums").split([0.7, 0.3], seed=3)[0],
    "nested-split": lambda data: data("split").split([0.5, 0.5], seed=3)[1],
    "stratified": lambda data: data("datums").split([0.6, 0.4], stratify="label")[1],
    "grouped": lambda data: data("datums").split([0.5, 0.5], group="label")[0],
    "keyed": lambda data: data("shards").split([0.6, 0.4], by="key")[0],
    "keyed-rows": lambda data: data("chats").split([0.6, 0.4], by="key")[0],
    "keyed-groups": lambda data: data("datums").split([0.5, 0.5], by="key", group="label", seed=1)[0],
    "fold": lambda data: data("short").folds(3, seed=5)[1][0],
    "pairs": lambda data: shardfeed.zip(image=data("photos"), mask=data("masks")),
    "by-samples": lambda data: shardfeed.mix([data("short"), data("long")], [0.7, 0.3], by="samples"),
    "by-tokens": lambda data: shardfeed.mix([data("short"), data("long")], [0.5, 0.5], by="tokens"),
    "nested-mix": lambda data: shardfeed.mix([data("by-tokens")[:40], data("fold")], [1, 2], by="samples"),
    "partly-labelled": lambda data: shardfeed.mix([data("chats"), data("texts")], [0.5, 0.5], by="tokens"),
    "large-part": lambda data: data("large")[::70],
}

_CUT = {"tokens": [T.Truncate(8)]}
_CROP = [T.RandomCrop(4), T.RandomHorizontalFlip()]
_WEIGHTS = np.arange(61) % 5

# The view and the loader's options. Two ranks read four samples each, unless the options say otherwise.
LOADERS = {name: (name, {}) for name in [*DATASETS, *VIEWS] if name not in ("many", "large")} | {
    "seed": ("datums", {"seed": 2**63 + 11}),
    "drawn-seed": ("datums", {"seed": None, "world_size": 1}),
    "unshuffled": ("datums", {"shuffle": False, "last_batch": "fill"}),
    "once": ("datums", {"shuffle": "once", "last_batch": "drop"}),
    "large-shuffle": ("many", {"batch_size": 256}),
    "blocks": ("many", {"shuffle": "blocks", "batch_size": 256}),
    "short-epochs": ("datums", {"epoch_size": 0.45}),
    "fresh": ("datums", {"epoch_size": 27, "sampling": "fresh"}),
    "fixed": ("datums", {"epoch_size": 27, "sampling": "fixed"}),
    "wrap": ("datums", {"wrap": True}),
    "wrap-fill": ("datums", {"wrap": True, "last_batch": "fill"}),
    "sticky": ("datums", {"partition": "sticky"}),
    "rotate": ("datums", {"partition": "rotate", "epoch_size": 30}),
    "weights": ("datums", {"weights": _WEIGHTS}),
    "buckets": ("short", {"bucket_by": "tokens"}),
    "budget": ("short", {"batch_size": None, "max_tokens": 48}),
    "bucketed-budget": ("long", {"batch_size": None, "max_tokens": 32, "bucket_by": "tokens", "transform": _CUT}),
    "concatenate": ("short", {"pack": 8}),
    "separator": ("long", {"pack": 17, "pack_separator": 1, "pack_overlap": True}),
    "best-fit": ("chats", {"pack": 16, "batch_size": 2}),
    "crops": ("photos", {"transform": {"image": _CROP}}),
    "paired-crops": ("pairs", {"decode": {"mask": "index"}, "transform": {("image", "mask"): _CROP}}),
    "truncated-by-samples": ("by-samples", {"transform": _CUT}),
    "truncated-by-tokens": ("by-tokens", {"transform": _CUT}),
    "packed-by-tokens": ("by-tokens", {"pack": 16}),
    "truncated-packed-by-tokens": ("by-tokens", {"pack": 16, "transform": _CUT}),
    "packed-partly-labelled": ("partly-labelled", {"pack": 16}),
    "rebuilt": ("datums", {"epoch_size": 25, "seed": 7}),
}

# The view and the options of named jobs. Their two ranks read one epoch and a part of the next.
JOBS = {
    "plain": ("datums", {"seed": 5}),
    "drawn": ("split", {"seed": None}),
    "weighted": ("datums", {"weights": _WEIGHTS}),
    "selected": ("selection", {"batch_size": 2}),
    "truncated": ("by-tokens", {"transform": _CUT}),
    "bucketed": ("short", {"bucket_by": "tokens"}),
    "packed": ("by-tokens", {"pack": 16}),
}


def opener(feed, folder, named=False):
    """A function that gives a dataset or a view by its name, with the data in `folder`."""

    @functools.cache
    def data(name):
        if name in VIEWS:
            return VIEWS[name](data)
        path, options = DATASETS[name]
        return feed.register(str(folder / path), name=name if named else None, **options)

    return data


def make_loader(data, case, **more):
    view, options = case
    return data(view).loader(**{"batch_size": 4, "rank": 0, "world_size": 2} | options | more)


def summary(batches):
    """A digest of the order, of the epochs and steps, and of each field."""
    found = {}
    for batch in batches:
        parts = {"(order)": (batch.positions, batch.ids, batch.sources, batch.valid)}
        parts |= {"(steps)": (batch.epoch, batch.step)}
        parts |= {name: (value, batch.shapes.get(name)) for name, value in batch.items()}
        for name, values in parts.items():
            digest = found.setdefault(name, hashlib.sha256())
            for value in values:
                is_array = isinstance(value, np.ndarray)
                digest.update(f"{value.dtype}{value.shape}".encode() if is_array else repr(value).encode())
                digest.update(value.tobytes() if is_array else b"")
    return {name: digest.hexdigest()[:12] for name, digest in found.items()}


def resumed(data, name, state, **sizes):
    """The summary of what all ranks read from a state to the end of epoch 3, in the loop that the manual gives."""

    def batches():
        for rank in range(sizes.get("world_size", state["order"]["world_size"])):
            with make_loader(data, LOADERS[name], rank=rank, **sizes) as loader:
                loader.load_state_dict(state)
                for _ in range(loader.epoch, 4):
                    yield from loader

    return summary(batches())


def contents(view):
    """A view's identity, its keys and the summary of its first epoch."""
    with view.loader(16, epoch=0, timeout=30) as loader:
        found = summary(loader)
    keys = hashlib.sha256(ascii(list(map(str, view.sample_keys()))).encode()).hexdigest()[:12]
    return {"fingerprint": view.fingerprint, "count": len(view), "keys": keys, **found}


def job_record(get, name):
    """What `get`, a GET of the REST API, says of a job, without what follows the clock."""
    job = get(f"/v1/jobs/{name}")
    lasting = ("name", "running", "datasets", "seed", "world_size", "settings", "created", "epoch", "step", "delivered")
    epochs = {str(epoch): get(f"/v1/jobs/{name}/epochs/{epoch}") for epoch in (0, 1)}
    return {key: job[key] for key in lasting} | {"epochs": epochs}


def job_steps(get, name):
    """The samples of a past step and of a future one."""
    return {str(epoch): get(f"/v1/jobs/{name}/epochs/{epoch}/steps/1") for epoch in (0, 5)}
