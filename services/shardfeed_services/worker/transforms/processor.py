"""A worker's decoding and transforming: the threads, cache and plugins that all requests share."""

from __future__ import annotations

from collections.abc import Sequence

from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.transforms.cache import ImageCache
from shardfeed_services.worker.transforms.pipeline import Input, Pipeline, Placing, Result
from shardfeed_services.worker.transforms.plugins.functions import Functions
from shardfeed_services.worker.transforms.plugins.registry import Plugins
from shardfeed_services.worker.transforms.pool import FairPool

__all__ = ["Input", "Pipeline", "Processor", "Result"]


class Processor:
    """Thread-safe. `plugins` are modules to import, whose functions transforms may then call."""

    def __init__(self, threads: int, cache_bytes: int, plugins: Sequence[str] = (), allow_code: bool = False) -> None:
        self._plugins = Plugins(plugins)
        self._cache = ImageCache(cache_bytes)
        self.pool = FairPool(threads)
        self.functions = Functions(allow_code)

    def compile(
        self, inputs: Sequence[Input], operations: Sequence[Operation], placing: Placing | None = None
    ) -> Pipeline:
        """The work for one group of fields that share their draws. ValueError if it cannot be done."""
        return Pipeline(inputs, operations, placing, self._plugins, self.functions, self._cache, self.pool)

    def find_plugin(self, name: str) -> str:
        """The function that a Plugin of this name calls, as "module:attribute"."""
        return self._plugins.find(name)

    @property
    def cache_hits(self) -> int:
        return self._cache.hits

    @property
    def cache_misses(self) -> int:
        return self._cache.misses

    @property
    def cache_bytes(self) -> int:
        """The memory that decoded images hold now."""
        return self._cache.used

    def resize_cache(self, capacity: int) -> None:
        self._cache.resize(capacity)

    def forget(self, dataset_id: str) -> None:
        """Frees the decoded images of a dataset."""
        self._cache.forget(dataset_id)

    def close(self) -> None:
        self.pool.close()
        self.functions.processes.close()
        self._plugins.processes.close()

    def __enter__(self) -> Processor:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
