"""Shardfeed through its public interface, with default settings unless options are given."""

from contextlib import ExitStack
from typing import Any

import shardfeed
from benchmarks.contestants import Epoch
from benchmarks.workloads import SIDE, Workload
from shardfeed import transforms
from shardfeed.dataset import Dataset
from shardfeed.feed import Feed
from shardfeed.loader.loader import Loader
from shardfeed_services.runtime.settings import default_cache_bytes


def register(feed: Feed, workload: Workload) -> Dataset:
    return feed.register(workload.lmdb(), dtype="int32" if workload.name == "tokens" else None)


def loader(data: Dataset, workload: Workload, **options: Any) -> Loader:
    if workload.name == "jpeg":
        crop = workload.crop
        steps = [transforms.RandomResizedCrop(SIDE, crop.scale, crop.ratio), transforms.RandomHorizontalFlip(crop.flip)]
        options["transform"] = {"image": steps}
    return data.loader(**{"batch_size": workload.batch_size} | options)


def start(workload: Workload, stack: ExitStack, in_tokens: bool = False, cached: bool = False, **options: Any) -> Epoch:
    """With `cached`, a whole epoch has been read beforehand. Otherwise no sample has."""
    # The entries' clusters run side by side, and would otherwise divide the cache that one has by default.
    feed = stack.enter_context(shardfeed.local(cache_bytes=default_cache_bytes(1)))
    data = register(feed, workload)
    # A new worker loads its compiled code at its first read, which a running cluster has long since done.
    primer = workload if cached else workload.miniature
    with loader(register(feed, primer), primer, epoch=0) as batches:
        for _ in batches:
            pass
    batches = stack.enter_context(loader(data, workload, **options))

    def epoch():
        for batch in batches:
            if workload.name == "tokens":
                values, lengths = batch["value"], batch.shapes["value"]
                yield int(lengths.sum()) if in_tokens else len(values), values, lengths
            else:
                yield len(batch.valid), batch["image"], batch["label"]

    return epoch
