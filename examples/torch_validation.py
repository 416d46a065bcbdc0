"""Distributed validation that counts every sample exactly once, on any number of processes.

    torchrun --nproc-per-node 3 examples/torch_validation.py [DATA] [--checkpoint ddp.pt]

It scores the model that torch_ddp.py saved, or else an untrained one.
"""

import argparse

import made_up
import torch
import torch.distributed as dist
from torch import nn

import shardfeed

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", nargs="?")
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--checkpoint")
options = parser.parse_args()

dist.init_process_group("gloo")

with shardfeed.local() as feed, torch.no_grad():
    data = feed.register(options.data or made_up.images())
    torch.manual_seed(0)
    model = nn.Linear(data[0]["image"].size, options.classes)
    if options.checkpoint:
        model.load_state_dict(torch.load(options.checkpoint)["model"])

    totals = torch.zeros(3, dtype=torch.float64)
    # "fill" keeps all batches one shape, as a compiled model likes. Its filler rows must not be counted.
    for batch in data.loader(32, shuffle=False, last_batch="fill", framework="torch"):
        scores = model(batch["image"].flatten(1) / 255 - 0.5)[batch.valid]
        labels = batch["label"][batch.valid]
        loss = nn.functional.cross_entropy(scores, labels, reduction="sum")
        totals += torch.tensor([len(labels), (scores.argmax(1) == labels).sum(), loss])

# Add up sums, not means: ranks hold different numbers of samples.
dist.all_reduce(totals)
samples, correct, loss = totals.tolist()
if dist.get_rank() == 0:
    print(f"samples {samples:.0f} correct {correct:.0f} loss {loss / samples:.6f}")
dist.destroy_process_group()
