"""MosaicML Streaming, as a process for `benchmarks.mds`, which gives it a network namespace of its own.

Each line of its input is a JSON list of a function's name and its arguments, and it answers with a line of JSON.
"""

import itertools
import json
import os
import shutil
import sys
import tempfile

import numpy as np
from streaming import LocalDataset, MDSWriter, StreamingDataset
from torch.utils.data import DataLoader

from benchmarks import timing
from benchmarks.mds_samples import BATCH_SIZE, WORKLOADS, check_epoch, sample

_streams = {}


def write(name: str, count: int, folder: str) -> None:
    with MDSWriter(out=folder, size_limit=1 << 25, **WORKLOADS[name]) as writer:
        for id in range(count):
            writer.write(sample(name, id))


def start(name: str, count: int, folder: str, scratch: str, kind: str, workers: int) -> None:
    """Streaming unpacks shards where they lie, and wants a folder for each dataset object, so it gets links."""
    local = shutil.copytree(folder, tempfile.mkdtemp(dir=scratch), copy_function=os.link, dirs_exist_ok=True)
    mapped = kind == "LocalDataset"
    data = LocalDataset(local) if mapped else StreamingDataset(local=local, batch_size=BATCH_SIZE, shuffle=True)
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": _collate}
    loader = DataLoader(data, BATCH_SIZE, shuffle=mapped, **options)
    check_epoch(name, count, loader)
    _streams[name, kind, workers] = ((len(batch["id"]),) for _ in itertools.count() for batch in loader)


def time(name: str, seconds: float, kind: str, workers: int) -> timing.Figures:
    return timing.steady(_streams[name, kind, workers], seconds)


def _collate(samples: list[dict]) -> dict:
    """Faster than torch's, which makes a tensor of each sample first."""
    columns = {name: [each[name] for each in samples] for name in samples[0]}
    return {name: values if name == "text" else np.array(values) for name, values in columns.items()}


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        answer = {"write": write, "start": start, "time": time}[function](*arguments)
        print(json.dumps(answer), file=answers, flush=True)
