"""Cuts a view into pieces, each named by its samples. A new source leaves the others' pieces as they were."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Collection, Iterator

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.derive.dispatch import Piece
from shardfeed.schema.pieces import DERIVED, piece_name
from shardfeed.v1.dataset_pb2 import Dataset, Source
from shardfeed.views.base import Branch, View

# A source has several pieces, so that workers share it and a kill loses little. Other sizes would give other names.
_PIECES_OF_A_SOURCE = 8
_FEWEST_ROWS, _MOST_ROWS = 64, 1 << 16
_MOST_BYTES = 64 << 20


class _Sources:
    """One dataset's sources, by sample id."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._starts = np.cumsum([0, *(source.count for source in dataset.sources)])
        self._identity = functools.cache(self._identify)

    def numbers(self, ids: Ints) -> Ints:
        return self._starts.searchsorted(ids, "right") - 1

    def rows_of_a_piece(self, sample: int) -> int:
        source = self._dataset.sources[int(self._starts.searchsorted(sample, "right")) - 1]
        fitting = _MOST_BYTES * source.count // (sum(field.total_bytes for field in source.fields) or 1)
        return max(1, min(max(-(-source.count // _PIECES_OF_A_SOURCE), _FEWEST_ROWS), _MOST_ROWS, fitting))

    def name(self, ids: Ints) -> str:
        """A hash of these samples that does not depend on where their sources stand in the dataset."""
        numbers = self.numbers(ids)
        digest = hashlib.sha256((ids - self._starts[numbers]).astype("<i8").data)
        used = np.flatnonzero(np.bincount(numbers))
        digest.update(used.searchsorted(numbers).astype("<i4").data if len(used) > 1 else b"")
        digest.update(b"".join(map(self._identity, used.tolist())))
        return digest.hexdigest()

    def _identify(self, number: int) -> bytes:
        source = self._dataset.sources[number]
        content = Source(stamp=source.stamp, fingerprint=source.fingerprint, times=source.times)
        content.partitions.extend(source.partitions)
        content.fields.extend(source.fields)
        return hashlib.sha256(content.SerializeToString(deterministic=True)).digest()


def cut(view: View, reads: Collection[str], recipe: str) -> Iterator[Piece]:
    """The pieces of a view whose branches follow each other. `recipe` names the work, which `reads` these fields."""
    sources = {dataset_id: _Sources(dataset) for dataset_id, dataset in view.datasets.items()}
    start = 0
    while start < len(view):
        (first,) = view.resolve(np.array([start]))
        branch = view.branches[first.branch]
        leading = sources[branch.datasets[0].id]
        end = min(start + leading.rows_of_a_piece(int(first.ids[0][0])), len(view))
        found = next(it for it in view.resolve(np.arange(start, end)) if it.branch == first.branch)
        numbers = leading.numbers(found.ids[0])
        rows = len(numbers)
        if (numbers[1:] >= numbers[:-1]).all():  # else the view is shuffled, and a piece takes of many sources
            rows = int(numbers.searchsorted(numbers[0], "right"))
        used = sorted({branch.fields[name][0] for name in reads})
        samples = [sources[branch.datasets[at].id].name(found.ids[at][:rows]) for at in used]
        yield Piece(piece_name(DERIVED, recipe, _inputs(branch, reads, used), samples), start, rows)
        start += rows


def _inputs(branch: Branch, names: Collection[str], used: list[int]) -> list[object]:
    """Where each field comes from, and those of its traits that other sources can change."""
    stored = {name: branch.stored(name) for name in names}
    return [
        [name, used.index(branch.fields[name][0]), field.name, field.kind, field.dtype, field.encoding, field.upright]
        for name, field in stored.items()
    ]
