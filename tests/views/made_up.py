"""Datasets that exist only as descriptions, for tests that need no cluster."""

import numpy as np

from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed.views.base import View
from shardfeed.views.whole import Whole

LABEL = Field(name="label", dtype="int64")
IMAGE = Field(name="image", kind=Field.IMAGE)
TOKENS = Field(name="tokens", dtype="uint16", shape=[-1])


def whole(count: int, name: str = "a", fields: tuple[Field, ...] = (LABEL,)) -> Whole:
    return Whole(Dataset(id=name, name=name, count=count, fingerprint=f"{name}-{count}", fields=fields))


def samples(view: View, positions=None) -> list[tuple[str, int]]:
    """(dataset, id) at each position."""
    positions = np.arange(len(view)) if positions is None else np.asarray(positions, np.int64)
    found = {}
    for part in view.resolve(positions):
        rows = range(len(positions)) if part.rows is None else part.rows.tolist()
        name = view.branches[part.branch].datasets[0].id
        found |= {row: (name, sample) for row, sample in zip(rows, part.ids[0].tolist(), strict=True)}
    return [found[row] for row in range(len(positions))]


def ids(view: View, positions=None) -> list[int]:
    return [sample for _, sample in samples(view, positions)]
