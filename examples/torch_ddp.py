"""Data-parallel training that can be killed at any moment, and resumed on another number of processes.

    torchrun --nproc-per-node 2 examples/torch_ddp.py [DATA]
    torchrun --nproc-per-node 3 examples/torch_ddp.py [DATA] --epochs 6

DATA has an `image` of one size and a `label`. The global batch is fixed, so a step holds the same samples either way.
"""

import argparse
from pathlib import Path

import made_up
import torch
import torch.distributed as dist
from torch import nn

import shardfeed

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", nargs="?")
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--global-batch", type=int, default=48, help="a multiple of the number of processes")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--checkpoint", type=Path, default=Path("ddp.pt"))
options = parser.parse_args()

dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
if options.global_batch % world_size:
    parser.error(f"--global-batch is {options.global_batch}; expected a multiple of {world_size}")

with shardfeed.local() as feed:  # the ranks of this launch share one cluster
    data = feed.register(options.data or made_up.images())
    # The loader finds its rank by itself. With whole steps only, the mean of the ranks' means is the batch's mean.
    loader = data.loader(options.global_batch // world_size, last_batch="drop", framework="torch")

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Linear(data[0]["image"].size, options.classes))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    parts = {"model": model.module, "optimizer": optimizer, "loader": loader}
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint).items():
            parts[name].load_state_dict(state)

    for epoch in range(loader.epoch, options.epochs):
        for batch in loader:  # after a resume, first the rest of the saved epoch
            loss = nn.functional.cross_entropy(model(batch["image"].flatten(1) / 255 - 0.5), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

            dist.all_reduce(loss := loss.detach() / world_size)
            if rank == 0:
                print(f"epoch {epoch} step {batch.step} loss {loss:.6f}", flush=True)
            if rank == 0 and (batch.step % 4 == 3 or batch.step == len(loader) - 1):
                # The loader's state is the same on every rank, so one copy serves all.
                draft = options.checkpoint.with_suffix(".draft")
                torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
                draft.replace(options.checkpoint)

dist.destroy_process_group()
