"""`Dataset`: a view, and the cluster that can read it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NoReturn, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from shardfeed.arrays import Array, Ints
from shardfeed.batch import Batch
from shardfeed.cluster.client import Cluster
from shardfeed.derive.columns import with_columns
from shardfeed.derive.computed import derive
from shardfeed.items.form import refuse_objects
from shardfeed.loader import random_access
from shardfeed.loader.loader import Loader
from shardfeed.safeguards import sample_hashes, split_history
from shardfeed.safeguards.mixed_fields import MixedFields
from shardfeed.schema.fields import Field
from shardfeed.views import mixing, splitting, subsets, zipping
from shardfeed.views.base import View
from shardfeed.views.concatenation import concatenate
from shardfeed.views.fields import rename
from shardfeed.views.wire import as_registered


class Dataset:
    """A registered dataset, or a view of some. It never changes, and making a view copies no samples."""

    def __init__(self, cluster: Cluster, view: View, name: str | None = None) -> None:
        self._cluster = cluster
        self.view = view
        self.name = name
        self._mixed_fields = MixedFields(cluster, view)

    def __len__(self) -> int:
        return len(self.view)

    def __repr__(self) -> str:
        sources = ", ".join(repr(dataset.name) for dataset in self.view.datasets.values())
        subject = repr(self.name) if self.name else f"view of {sources}"
        return f"<Dataset {subject}: {len(self):,} samples of {', '.join(self.view.fields)}>"

    @property
    def fields(self) -> dict[str, Field]:
        """The schema, by field name."""
        return {name: Field.from_proto(field) for name, field in self._mixed_fields.view.fields.items()}

    @property
    def classes(self) -> list[str]:
        """The class names, by number, of the first field that has any."""
        return next((list(field.classes) for field in self.view.fields.values() if field.classes), [])

    @property
    def fingerprint(self) -> str:
        """Identifies the samples and their order. Copies of the data agree on it."""
        return self.view.fingerprint

    def loader(self, batch_size: int | None = None, **options: Any) -> Loader:
        """Streams batches of `batch_size` samples a rank. See `Loader` for the options."""
        view, options = self._mixed_fields.to_read(options)
        loader = Loader(self._cluster, view, batch_size, **options)
        loader.dataset = self
        return loader

    @overload
    def __getitem__(self, where: int | np.integer[Any]) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, where: slice | Sequence[int] | Array) -> Dataset: ...
    def __getitem__(self, where: Any) -> dict[str, Any] | Dataset:
        """One sample's fields for an integer; a view for a slice, positions or a mask."""
        if isinstance(where, slice):
            return self._with(subsets.cut(self.view, where))
        if isinstance(where, str):
            raise TypeError(f"a dataset is indexed by position; for a field, use column({where!r})")
        if np.ndim(where):
            return self.select(where)
        return {name: values[0] for name, values in self.get([operator.index(where)]).items()}

    def __getitems__(self, positions: Sequence[int]) -> list[dict[str, Any]]:
        """`[self[i] for i in positions]` in one request. A torch DataLoader calls it for each batch."""
        if not len(positions):
            return []
        batch = self.get(positions)
        rows: list[dict[str, Any]] = [{} for _ in positions]
        for name, values in batch.items():
            for index, row in enumerate(rows):
                shape = batch.shapes[name][index] if name in batch.shapes else ()
                row[name] = values[(index, *map(slice, shape))].copy() if len(shape) else values[index]
        return rows

    def __copy__(self) -> Self:
        return type(self)(self._cluster, self.view, self.name)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a dataset cannot be pickled, since it holds a connection; save(name) it, and in the other process "
            "connect and call feed.dataset(name)"
        )

    def get(self, positions: ArrayLike, **options: Any) -> Batch:
        """The samples at `positions`, as one batch. It takes a loader's options for fields, padding and transforms."""
        view, options = self._mixed_fields.to_read(options)
        return random_access.get(self._cluster, view, self._positions(positions), **options)

    def column(self, field: str) -> Array:
        """Every sample's value of a scalar or text field."""
        found = self.fields[self._field(field)]
        if found.kind in ("image", "images") or any(size != 1 for size in found.shape or ()):
            raise ValueError(
                f"{field!r} is {'a list of' if found.kind == 'images' else 'an'} {found.kind} in each sample; "
                "expected a scalar or text. Use get() or lengths()"
            )
        return random_access.column(self._cluster, self.view, field, self._positions(None))

    def lengths(self, field: str) -> Ints:
        """Every sample's length in `field`. It comes from the index: no sample is read."""
        return random_access.lengths(self._cluster, self._mixed_fields.view, self._field(field), self._positions(None))

    def sample_keys(self, positions: ArrayLike | None = None) -> list[str]:
        """The samples' own keys or file names: all of them, or those at `positions`."""
        return random_access.keys(self._cluster, self.view, self._positions(positions))

    def select(self, positions: ArrayLike) -> Dataset:
        """The view of these positions, in this order, or of those where a boolean mask is true."""
        return self._with(subsets.select(self.view, subsets.positions_in(self.view, positions)))

    def derive(
        self, stages: Any, name: str | None = None, *, version: str | int | None = None, decode: Any = True
    ) -> Dataset:
        """The view with the fields that `stages` add or replace. The workers compute them once, and keep them.

        Later calls and runs reuse them, unless the code, the values that it refers to or the samples have changed.

        Args:
            stages: As a loader's `transform`, with nothing random.
            name: Saves the result for `feed.dataset(name)`, in place of an earlier one.
            version: Stands for what the code reads as it runs, such as a file. Change it to compute the fields again.
            decode: As for a loader.
        """
        view = derive(self._cluster, self.view, stages, version, decode)
        if name is not None:
            self._cluster.save_view(name, view, derived=True)
        return Dataset(self._cluster, view, name)

    def with_columns(self, /, **columns: ArrayLike) -> Dataset:
        """The view with these fields added or replaced. Each has a number, array, text or bytes for every sample."""
        return self._with(with_columns(self._cluster, self.view, columns))

    def rename(self, /, **names: str) -> Dataset:
        """The view in which fields have other names, as in `rename(tokens="input_ids")`."""
        return self._with(rename(self.view, names))

    def split(
        self,
        sizes: Iterable[float],
        seed: int = 0,
        by: Literal["position", "key", "content"] | None = None,
        stratify: str | ArrayLike | None = None,
        group: str | ArrayLike | None = None,
        *,
        anew: bool = False,
    ) -> list[Dataset]:
        """Disjoint random views that cover this one.

        Args:
            sizes: Fractions that sum to 1, or counts that sum to the length.
            seed: Chooses the sides. A loader's seed has no part in it.
            by: "position" gives exact sizes, but other sides once the dataset changes. "key" and "content" hash each
                sample's key or values, and give approximate sizes. None is "position", unless that would move samples.
            stratify: A field, or one value a sample. Each value is shared out in proportion.
            group: A field, or one value a sample. Samples with one value stay on one side.
            anew: Accepts new sides where the data has changed since it was split. Later splits are held to these.

        Raises:
            ConflictError: The data has changed since it was split, in a way that would move samples to other sides.
        """
        shares = splitting.shares_of(sizes, len(self), by=by)
        rule, method = self._rule(seed, by, stratify, group, anew)
        sides = splitting.split(self.view, shares, rule)
        split_history.check_and_record(self._cluster, self.view, method)
        return [self._with(side) for side in sides]

    def folds(
        self,
        k: int,
        seed: int = 0,
        by: Literal["position", "key", "content"] | None = None,
        stratify: str | ArrayLike | None = None,
        group: str | ArrayLike | None = None,
        *,
        anew: bool = False,
    ) -> list[tuple[Dataset, Dataset]]:
        """k (train, held-out) pairs, in which each sample is held out once. The options are those of `split`."""
        shares = splitting.equal_shares(k, len(self))
        rule, method = self._rule(seed, by, stratify, group, anew)
        pairs = splitting.folds(self.view, shares, rule)
        split_history.check_and_record(self._cluster, self.view, method)
        return [(self._with(train), self._with(held_out)) for train, held_out in pairs]

    def save(self, name: str) -> Dataset:
        """Stores this view in the coordinator, where `feed.dataset(name)` finds it."""
        self._cluster.save_view(name, self.view)
        return Dataset(self._cluster, self.view, name)

    def _with(self, view: View) -> Dataset:
        return Dataset(self._cluster, view)

    def _positions(self, chosen: ArrayLike | None) -> Ints:
        return np.arange(len(self)) if chosen is None else subsets.positions_in(self.view, chosen)

    def _field(self, name: str) -> str:
        if name not in self.fields:
            raise ValueError(f"there is no field {name!r}; the fields are {list(self.fields)}")
        return name

    def _rule(
        self, seed: int, by: str | None, stratify: str | ArrayLike | None, group: str | ArrayLike | None, anew: bool
    ) -> tuple[splitting.Rule, split_history.Method]:
        """What decides the sides, and what of that is compared with earlier splits."""
        if by not in (None, "position", "key", "content"):
            raise ValueError(
                f'by is {by!r}, expected "position", "key" or "content"; to keep a field\'s values whole, use group='
            )
        seed, groups = operator.index(seed), self._per_sample("group", group)
        if by in (None, "position"):
            rule = splitting.Rule(seed, strata=self._per_sample("stratify", stratify), groups=groups)
            return rule, split_history.Method("position", basis=rule.layout(), accepted=by is not None, anew=anew)
        if stratify is not None:
            raise ValueError(
                f'stratify moves samples as the data grows, which by="{by}" forbids; leave one of them out'
            )
        if by == "content" and groups is None:
            refuse_objects(self.view, 'by="content"', "its values may be random; split by position, or by group=")
            view = as_registered(self.view)  # so that deriving a field in another way moves no sample
            lots = sample_hashes.of_samples(self._cluster, view, view.fields, self._positions(None))
            method = split_history.Method("content", lots, str(len(view.fields)), anew=anew)
            return splitting.Rule(seed, contents=lots), method
        keys = np.array(self.sample_keys(), object) if groups is None else groups
        lots = sample_hashes.hashes(str(key).encode(errors="surrogatepass") for key in keys.tolist())
        method = split_history.Method("key" if groups is None else "group", lots, anew=anew)
        return splitting.Rule(seed, keys=keys), method

    def _per_sample(self, option: str, given: str | ArrayLike | None) -> Array | None:
        if given is None:
            return None
        values = self.column(given) if isinstance(given, str) else np.asarray(given)
        if values.shape != (len(self),):
            raise ValueError(f"{option} has shape {values.shape}, expected a field's name or {len(self)} values")
        return values


def mix(
    views: Sequence[Dataset],
    weights: Sequence[float],
    by: Literal["samples", "tokens"] | None = None,
    *,
    field: str | None = None,
) -> Dataset:
    """Interleaves views so that every short stretch holds them in proportion to `weights`.

    Its length is the least that holds every sample of every view; the views that run out sooner go round again.
    It has the fields that all the views share, and `labels` if some have them for next-token prediction. If that
    leaves out other labels, masks, arrays or images, reading it needs `fields=`.

    Args:
        by: What the weights count. Views whose samples vary in length must say.
        field: The sequence whose tokens are counted, where that is not obvious.
    """
    views = list(views)
    cluster = _cluster_of("mix", views)
    mixed = mixing.blend(
        [dataset.view for dataset in views], weights, by, field, lambda *asked: random_access.lengths(cluster, *asked)
    )
    return Dataset(cluster, mixed)


def concat(views: Sequence[Dataset]) -> Dataset:
    """The views end to end, read as one dataset: each sample comes once an epoch. Its fields are those of `mix`."""
    views = list(views)
    return Dataset(_cluster_of("concat", views), concatenate([dataset.view for dataset in views]))


def zip(**views: Dataset) -> Dataset:
    """Joins views by sample key, in the first one's order. ValueError unless the keys pair one to one.

    Keys pair if they are equal, or else differ only in their extension, or else in the file name before a record
    number. A view's one field, a label aside, takes its keyword as a name; any other is named `keyword_field`.
    """
    cluster = _cluster_of("zip", list(views.values()))
    members = {name: dataset.view for name, dataset in views.items()}
    return Dataset(cluster, zipping.join(members, lambda view: random_access.keys(cluster, view, np.arange(len(view)))))


def _cluster_of(caller: str, datasets: Sequence[Dataset]) -> Cluster:
    """The first one's cluster, once it has shown that it knows what the others read."""
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise TypeError(f"{caller} takes datasets, got {[type(dataset).__name__ for dataset in datasets]}")
    cluster = datasets[0]._cluster
    for dataset in datasets:
        for dataset_id in dataset.view.datasets if dataset._cluster is not cluster else ():
            cluster.dataset(dataset_id)
    return cluster
