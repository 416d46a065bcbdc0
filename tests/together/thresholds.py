"""The sizes at which the product changes its ways, made so small that a few dozen samples pass them all.

A name that is gone fails the test: put its successor here. The sizes in `worker/gather.py` are left alone, since numba
would keep them in its cache of compiled code.
"""

import functools
import importlib
import importlib.machinery
import sys
from pathlib import Path

# None of these may change a batch. Each run of a loader takes one of the values, or else the product's own.
CLIENT = {
    "shardfeed.loader.prefetch._CHUNK_BYTES": (1, 700),
    "shardfeed.loader.prefetch.CHUNK_STEPS": (1, 2, 3),
    "shardfeed.loader.prefetch._CHUNK_ROWS": (1, 11),
    "shardfeed.collate.batches._PACKED_TOKENS": (1, 70),
    "shardfeed.cluster.client._ARRAY_CHUNK_BYTES": (50,),
    "shardfeed.collate.columns._SMALL_BYTES": (1, 100),
    "shardfeed.collate.columns._LONG_RUN_BYTES": (1, 24),
    "shardfeed.transforms.normalize._CHUNK": (1, 200),
    "shardfeed.order.by_length.concatenate._SAMPLES_AT_ONCE": (1, 5),
    "shardfeed.order.by_length.concatenate._ROWS_AT_ONCE": (1, 3),
    "shardfeed.permutation._CHUNK": (7,),
    "shardfeed.order.plan._BLOCK_ENTRIES": (1, 13),
    "shardfeed.loader.prefetch._MOST_BYTES_IN_FLIGHT": (1,),
    "shardfeed.loader.random_access._ROWS_AT_ONCE": (17,),
    "shardfeed.limits.MAX_REQUEST_ROWS": (3, 10),
    "shardfeed.cluster.slots._SMALLEST_BYTES": (4096,),
    "shardfeed.cluster.slots._CROWDED_SLOTS": (0, 4),
    "shardfeed.cluster.slots._SPARE_SLOTS": (1,),
}

# These do change the order, so all the loaders of one scenario take the same values.
WINDOWS = {
    "shardfeed.order.by_length.best_fit._WINDOW": (7, 20),
    "shardfeed.order.by_length.buckets._WINDOW_SAMPLES": (1, 16),
    "shardfeed.order.by_length.buckets._WINDOW_STEPS": (1, 3),
    "shardfeed.order.by_length.buckets._FEWEST_STEPS": (2,),
    "shardfeed.order.shuffles._MIN_BLOCKS": (8,),
    "shardfeed.order.shuffles._WINDOW_BLOCKS": (3,),
}

SERVERS = {
    "shardfeed_services.coordinator.store.arrays._CHUNK_BYTES": 40,
    "shardfeed_services.worker.formats.tables.writer._BLOCK_ROWS": 5,
    "shardfeed_services.worker.formats.arrow.parquet._PARQUET_ROWS": 7,
    "shardfeed_services.worker.formats.lmdb.windows._MAX_ROWS": 6,
    "shardfeed_services.worker.formats.megatron._BLOCK_SEQUENCES": 9,
    "shardfeed_services.worker.formats.parsing.tar_samples._BLOCK_SAMPLES": 4,
    "shardfeed_services.worker.index.blobs.SPILL_BYTES": 96,
    "shardfeed_services.worker.index.blobs.CHUNK_BYTES": 64,
    "shardfeed_services.worker.index.columns.CHUNK_ROWS": 8,
    "shardfeed_services.worker.index.columns._PENDING_ROWS": 3,
    "shardfeed_services.worker.index.columns._FEW_RUNS": 2,
    "shardfeed_services.worker.index.columns._LONG_RUN": 8,
    "shardfeed_services.worker.catalog.fingerprint.WHOLE_BYTES": 4000,
    "shardfeed_services.worker.storage.mappings._MAX_MAPPINGS": 24,
    "shardfeed_services.worker.transforms.cache._BLOCK_BYTES": 4096,
    "shardfeed_services.worker.transforms.pipeline._PARALLEL_VALUES": 100,
    "shardfeed_services.worker.transforms.pool._HANDFUL_ROWS": 2,
    "shardfeed_services.worker.transforms.plugins.shared_arrays._FIRST_BYTES": 64,
    "shardfeed_services.worker.read.stages._SLICE_BYTES": 3000,
    "shardfeed_services.worker.read.values._UNESCAPED_BYTES": 50,
    "shardfeed_services.worker.read.request._MESSAGE_BYTES": 320,  # a multiple of the blocks' alignment
}


def draw(table, random):
    """A value for each name. None stands for the product's own."""
    return {name: random.choice([*values, *values, None]) for name, values in table.items()}


def apply(patch, values):
    """Sets the names in this process."""
    for path, value in values.items():
        for holder in _holders(path):
            if value is not None:
                patch.setattr(holder, path.rpartition(".")[2], value)


@functools.cache
def _holders(path):
    """A name's module, and the client's other modules that have imported the name."""
    title, _, name = path.rpartition(".")
    module = importlib.import_module(title)
    own = getattr(module, name)
    client = [each for title, each in list(sys.modules.items()) if title.startswith("shardfeed.")]
    return [module] if name.startswith("_") else [each for each in client if vars(each).get(name) is own]


class ServerShrinker:
    """An import hook that sets the names as their modules load, and leaves a file in `receipts` for each."""

    def __init__(self, receipts):
        self._receipts = Path(receipts)

    def find_spec(self, module, path, target=None):
        names = [name for name in SERVERS if name.rpartition(".")[0] == module]
        if not names or not (spec := importlib.machinery.PathFinder.find_spec(module, path)):
            return None
        load = spec.loader.exec_module

        def load_and_shrink(loaded):
            load(loaded)
            for name in names:
                if hasattr(loaded, name.rpartition(".")[2]):
                    setattr(loaded, name.rpartition(".")[2], SERVERS[name])
                    (self._receipts / name).touch()

        spec.loader.exec_module = load_and_shrink
        return spec
