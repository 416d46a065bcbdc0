"""The frame of a training loop on a running cluster, which SHARDFEED_ADDRESS and SHARDFEED_TOKEN name.

    python examples/trainer.py imagenet/train --epochs 3

It needs only Shardfeed. Under torchrun, srun or mpirun, or with RANK and WORLD_SIZE set, each process reads its share.
"""

import argparse
import json
import time
from pathlib import Path

import shardfeed

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", help="a path as the workers see it, or within one of their roots")
parser.add_argument("--registered", action="store_true", help="DATA is a dataset's name; a read-only token will do")
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--job", help="a name that all ranks share, where no launcher tells them that they belong together")
parser.add_argument("--checkpoint", type=Path, help="a file of this rank's own, to resume from and to save to")
options = parser.parse_args()

with shardfeed.connect() as feed:
    data = feed.dataset(options.data) if options.registered else feed.register(options.data)
    with data.loader(options.batch_size, job=options.job) as loader:
        if options.checkpoint and options.checkpoint.exists():
            loader.load_state_dict(json.loads(options.checkpoint.read_text()))
        for epoch in range(loader.epoch, options.epochs):
            samples, began = 0, time.perf_counter()
            for batch in loader:
                samples += int(batch.valid.sum())  # a model's step goes here
            rate = samples / (time.perf_counter() - began)
            print(f"epoch {epoch}: {samples} of {len(data)} samples, {rate:,.0f} samples/s", flush=True)
            if options.checkpoint:
                draft = options.checkpoint.with_suffix(".draft")
                draft.write_text(json.dumps(loader.state_dict()))
                draft.replace(options.checkpoint)
