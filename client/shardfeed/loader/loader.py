"""The object that a training loop iterates over."""

from __future__ import annotations

import copy
import dataclasses
import difflib
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NoReturn, Self

from shardfeed.arguments import integer
from shardfeed.cluster.client import Cluster
from shardfeed.collate.packing import packed_fields
from shardfeed.job.ranks import check_ranks
from shardfeed.job.stats import Stats
from shardfeed.loader.options import BatchOptions, BatchRecipe
from shardfeed.loader.pipeline import fit_to_spec
from shardfeed.loader.rank_watch import Placer
from shardfeed.loader.samples import Collator, Unbatcher
from shardfeed.loader.traversal import Traversal
from shardfeed.order.options import Order
from shardfeed.views.base import View

_DERIVED = ("batch_size", "world_size", "max_length", "length_multiple")
_ORDER_OPTIONS = [field.name for field in dataclasses.fields(Order) if field.name not in _DERIVED]
_BATCH_OPTIONS = [field.name for field in dataclasses.fields(BatchOptions)]
_DATALOADER_OPTIONS = {
    "drop_last": "use last_batch='drop'",
    "pin_memory": "device='cuda' pins and copies",
    "sampler": "ranks are detected, and shuffle= and weights= do the rest",
    **dict.fromkeys(["num_workers", "prefetch_factor", "persistent_workers"], "it reads ahead in parallel by itself"),
}
_MAX_EPOCH = 2**40

ITERATION_HOOKS: list[Callable[[], None]] = []
"""Called whenever a loader is asked for an iterator, so that an integration can see who asks."""


class Loader:
    """One rank's batches of a view. Each iteration over it is the next epoch.

    Unless it is given an epoch or a state, its samples go on from where the Feed's last loader on this view stopped.

    Order: `shuffle`, `seed`, `epoch`, `rank`, `world_size`, `process_group`, `partition`, `last_batch`, `wrap`,
    `epoch_size`, `sampling`, `weights`, `bucket_by`, `max_tokens`, `pack`, `pack_mode`, `pack_separator`,
    `pack_overlap`.

    Batches: `fields`, `pad_value`, `pad_to`, `pad_multiple`, `pad_side`, `decode`, `transform`, `deterministic`,
    `dtype`, `device`, `framework`, `on_error`.

    Others: `collate_fn`, `transport`, `timeout`, `job`.
    """

    batch_sampler = None
    """Lightning reads this from any validation loader that has a `sampler`."""
    dataset: Any
    """The `Dataset` that made it."""

    def __init__(
        self,
        cluster: Cluster,
        view: View,
        batch_size: int | None = None,
        *,
        epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
        job: str | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **options: Any,
    ) -> None:
        _check_names(options)
        check_ranks(rank, world_size, process_group)
        order = Order(batch_size, **{name: options.pop(name) for name in _ORDER_OPTIONS if name in options})
        if collate_fn is not None:
            unbatcher = Unbatcher(view, order, options)
            view, options = unbatcher.view, unbatcher.options
        if order.pack:
            fields = options.get("fields")
            options["fields"] = packed_fields(view.fields, [fields] if isinstance(fields, str) else fields)
        recipe = BatchRecipe(cluster, view, BatchOptions(**options))
        view, order = fit_to_spec(cluster, view, order, recipe.spec, recipe.timeout, threading.Event())
        placer = Placer(rank, world_size, process_group)
        # The ranks as they stand now, only to check the options early. They are looked for again at each use.
        with suppress(ValueError):
            order = dataclasses.replace(order, world_size=placer.current().world_size)
        order.check(view)
        recipe.check_repeats()
        self.batch_size = order.batch_size
        self._traversal = Traversal(cluster, view, order, recipe, placer, job)
        self._functions: tuple[Callable[[Any], Any], ...] = ()
        if collate_fn is not None:
            self._functions = (Collator(collate_fn, unbatcher, self._traversal.seed),)
        if epoch is not None:
            self.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        for hook in ITERATION_HOOKS:
            hook()
        batches = self._traversal.iterate()
        return (self._mapped(batch) for batch in batches) if self._functions else batches

    def __len__(self) -> int:
        """The steps in the whole of the running epoch, or else of the next iterator's. The same on every rank."""
        return self._traversal.count()

    @property
    def epoch(self) -> int:
        """The epoch that is running or was left early; once it is exhausted, the next. A new loader's is 0."""
        return self._traversal.position.cursor.epoch

    @property
    def job(self) -> str:
        """The name of this loader's job at the coordinator."""
        return self._traversal.job_name()

    @property
    def sampler(self) -> Self:
        """For frameworks that call `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iterator give this epoch: all of it, or the rest if a state within it was just loaded."""
        self._traversal.position.set_epoch(integer("epoch", epoch, 0, _MAX_EPOCH - 1))

    def peek(self) -> Any:
        """The first batch that a new iterator would give. It moves nothing."""
        return self._mapped(self._traversal.peek())

    def stream(self) -> Iterator[Any]:
        """Batches without end, epoch after epoch."""
        while True:
            yield from self

    def map(self, function: Callable[[Any], Any]) -> Self:
        """A loader that gives `function(batch)`, called in the caller's thread. The two share their position."""
        mapped = copy.copy(self)
        mapped._functions = (*self._functions, function)
        return mapped

    def state_dict(self) -> dict[str, Any]:
        """Where the caller has got to: small, JSON-able and the same on every rank. It needs no server."""
        return self._traversal.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iterator give the rest of the state's epoch."""
        self._traversal.load(state)

    def stats(self) -> Stats:
        """Throughput so far, and whether the trainer, the disk, decoding or the network is the limit."""
        return self._traversal.stats()

    def close(self) -> None:
        """Ends its threads and leaves the job. Batches that were handed over stay valid."""
        self._traversal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "a loader has no items, and needs no DataLoader around it: iterate over it, or index its dataset"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a loader cannot be pickled; make one in each process, and save state_dict() to resume")

    def _mapped(self, batch: Any) -> Any:
        for function in self._functions:
            batch = function(batch)
        return batch


def _check_names(options: Mapping[str, Any]) -> None:
    known = [*_ORDER_OPTIONS, *_BATCH_OPTIONS, "epoch", "rank", "world_size", "process_group", "job", "collate_fn"]
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, 1, 0.7)
        advice = _DATALOADER_OPTIONS.get(name) or (f"did you mean {close[0]!r}?" if close else f"it has {known}")
        raise TypeError(f"a loader has no option {name!r}; {advice}")
