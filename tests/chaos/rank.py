"""One rank: `python -m tests.chaos.rank RANK EXPECTED.json JOB`. It ends at the first batch that is not as expected."""

import gc
import itertools
import json
import sys
import time
from pathlib import Path

import shardfeed
from shardfeed.transforms import Plugin, RandomCrop, RandomHorizontalFlip
from tests.support.corpus import digest

RANKS = 3
EPOCHS = 4
KINDS = {
    "tokens": ("tokens", {"batch_size": 8, "transport": "grpc"}),
    "buckets": ("tokens", {"batch_size": 8, "bucket_by": "value"}),
    "raw": ("images", {"batch_size": 64}),
    "crops": (
        "images",
        {"batch_size": 64, "transport": "grpc", "transform": {"image": [RandomCrop(24), RandomHorizontalFlip()]}},
    ),
    "pictures": ("pictures", {"batch_size": 8, "transform": {"image": [RandomHorizontalFlip()]}}),
    "plugin": ("pictures", {"batch_size": 4, "transform": {"image": [Plugin("noise")]}}),
}


def open_loader(dataset, kind, rank, job):
    return dataset.loader(**KINDS[kind][1], seed=5, rank=rank, world_size=RANKS, epoch=0, job=f"{job}-{kind}")


def checked(dataset, kind, rank, job, expected):
    """For ever: a new loader, and all its epochs. Gives the failovers at each loader's end, and else 0."""
    for lap in itertools.count():
        with open_loader(dataset, kind, rank, f"{job}-{lap}") as loader:
            for epoch, digests in enumerate(expected):
                for step, (batch, wanted) in enumerate(itertools.zip_longest(loader, digests)):
                    if batch is None or digest(batch) != wanted:
                        sys.exit(f"WRONG BATCH: rank {rank}, {kind}, lap {lap}, epoch {epoch}, step {step}")
                    yield 0
            yield loader.stats().failovers


def main(rank, path, job):
    gc.disable()  # as trainers do, so that all ranks pause at once
    expected = json.loads(Path(path).read_text())
    with shardfeed.connect() as feed:
        loaders = [
            checked(feed.dataset(name), kind, rank, job, expected[kind][rank]) for kind, (name, _) in KINDS.items()
        ]
        failovers, told = 0, 0.0
        for steps, found in enumerate(zip(*loaders, strict=True), 1):
            failovers += sum(found)
            if time.monotonic() - told > 0.25:
                told = time.monotonic()
                print(f"progress {steps * len(KINDS)} {failovers}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
