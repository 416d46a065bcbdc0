"""Lightning, which saves and restores a loader's position with its own checkpoints.

    python examples/lightning_fit.py [DATA] [--devices 2]
    python examples/lightning_fit.py [DATA] --epochs 6 --resume checkpoints/epoch=2-step=40.ckpt

DATA has an `image` of one size and a `label`.
"""

import argparse

import lightning
import made_up
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import shardfeed


class Classifier(lightning.LightningModule):
    def __init__(self, pixels, classes):
        super().__init__()
        self.linear = nn.Linear(pixels, classes)

    def forward(self, images):
        return self.linear(images.flatten(1) / 255 - 0.5)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch["image"]), batch["label"])

    def on_validation_epoch_start(self):
        self.totals = torch.zeros(2, device=self.device)

    def validation_step(self, batch):
        right = (self(batch["image"]).argmax(1) == batch["label"])[batch.valid]
        self.totals[0] += right.sum()
        self.totals[1] += len(right)

    def on_validation_epoch_end(self):
        correct, samples = self.trainer.strategy.reduce(self.totals, reduce_op="sum").tolist()
        if not self.trainer.sanity_checking:
            self.print(f"epoch {self.current_epoch} samples {samples:.0f} correct {correct:.0f}")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", nargs="?")
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--resume", help="a checkpoint")
options = parser.parse_args()

with shardfeed.local() as feed:
    train, held_out = feed.register(options.data or made_up.images()).split([0.9, 0.1])
    torch.manual_seed(0)
    trainer = lightning.Trainer(
        max_epochs=options.epochs,
        devices=options.devices,
        callbacks=[ModelCheckpoint("checkpoints", every_n_train_steps=10, save_top_k=-1)],
        logger=False,
        enable_progress_bar=False,
    )
    # Loaders find their ranks once Lightning has started the other processes.
    trainer.fit(
        Classifier(train[0]["image"].size, options.classes),
        train.loader(32 // options.devices, framework="torch"),
        held_out.loader(16, shuffle=False, framework="torch"),
        ckpt_path=options.resume,
    )
