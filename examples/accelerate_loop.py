"""Accelerate. `prepare` leaves a loader alone, so three things that it does for a DataLoader are done here by hand.

    accelerate launch examples/accelerate_loop.py [DATA]
    accelerate launch examples/accelerate_loop.py [DATA] --resume checkpoints/step-20

DATA has an `image` of one size and a `label`.
"""

import argparse

import made_up
import torch
from accelerate import Accelerator
from torch import nn

import shardfeed

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", nargs="?")
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--resume", help="a checkpoint's folder")
options = parser.parse_args()

# 1. len(loader) is already one rank's steps. By default a prepared scheduler would step once for each process.
accelerator = Accelerator(step_scheduler_with_optimizer=False)

with shardfeed.local() as feed:
    train, held_out = feed.register(options.data or made_up.images()).split([0.9, 0.1])
    loader = train.loader(32 // accelerator.num_processes, last_batch="drop", framework="torch")

    torch.manual_seed(0)
    model = nn.Linear(train[0]["image"].size, options.classes)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=options.epochs * len(loader))
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)

    # 2. This puts the loader's position in each checkpoint, in place of skip_first_batches.
    accelerator.register_for_checkpointing(loader)
    if options.resume:
        accelerator.load_state(options.resume)

    for epoch in range(loader.epoch, options.epochs):
        for batch in loader:
            batch = batch.to(accelerator.device)
            loss = nn.functional.cross_entropy(model(batch["image"].flatten(1) / 255 - 0.5), batch["label"])
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
            scheduler.step()

            loss = accelerator.reduce(loss.detach(), "mean")
            accelerator.print(f"epoch {epoch} step {batch.step} loss {loss:.6f} rate {scheduler.get_last_lr()[0]:.6f}")
            if (done := epoch * len(loader) + batch.step + 1) % 10 == 0:
                accelerator.save_state(f"checkpoints/step-{done}")

    # 3. gather needs batches of one size, and gather_for_metrics cannot trim them. So fill them, and trim by `valid`.
    results = []
    for batch in held_out.loader(16, shuffle=False, last_batch="fill", framework="torch"):
        batch = batch.to(accelerator.device)
        with torch.no_grad():
            right = model(batch["image"].flatten(1) / 255 - 0.5).argmax(1) == batch["label"]
        right, valid = accelerator.gather((right, torch.as_tensor(batch.valid, device=accelerator.device)))
        results += right[valid].tolist()
    accelerator.print(f"samples {len(results)} correct {sum(results)}")

accelerator.end_training()
