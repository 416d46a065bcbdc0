"""Puts a DataLoader around things in each usual way, and prints what came of it. It forks, so it is its own program."""

import json
import sys
import traceback

from torch.utils.data import DataLoader, IterableDataset

import shardfeed


class Around(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


class Inside(IterableDataset):
    def __init__(self, address, token):
        self.address, self.token, self.feed = address, token, None

    def __iter__(self):
        self.feed = self.feed or shardfeed.connect(self.address, self.token)  # a new one would start at epoch 0 again
        yield from self.feed.dataset("wrapped").loader(4)


def outcome(dataset, batch_size, start):
    """The values of two epochs, or the error."""
    workers = {"num_workers": 2, "multiprocessing_context": start, "timeout": 100} if start else {}
    try:
        wrapped = DataLoader(dataset, batch_size, **workers)
        return [[value for batch in wrapped for value in batch["value"].flatten().tolist()] for _ in range(2)]
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # or the workers are left to the garbage collector, which is slow
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    with shardfeed.connect() as feed:
        data = feed.register(sys.argv[1], name="wrapped")
        running = data.loader(4)
        next(iterator := iter(running))
        cases = {
            "directly": lambda: (data.loader(4), 1),
            "unbatched": lambda: (data.loader(4), None),
            "around": lambda: (Around(data.loader(4)), None),
            "around a running one": lambda: (Around(running), None),
            "inside": lambda: (Inside(feed.address, feed.token), None),
            "dataset": lambda: (data, 4),
        }
        starts = ("fork", "spawn", None)
        print(json.dumps({f"{name}, {how}": outcome(*case(), how) for name, case in cases.items() for how in starts}))
