"""The view of all of one dataset."""

from __future__ import annotations

from shardfeed.arrays import Ints
from shardfeed.v1 import dataset_pb2, view_pb2
from shardfeed.views.base import Branch, Resolved, View


class Whole(View):
    """Position p is sample id p."""

    def __init__(self, dataset: dataset_pb2.Dataset) -> None:
        super().__init__(dataset.count)
        self.dataset = dataset
        self.fingerprint = dataset.fingerprint
        self.fields = {field.name: field for field in dataset.fields}
        self.branches = (Branch((dataset,), {name: (0, name) for name in self.fields}),)
        self.distinct = True

    def resolve(self, positions: Ints) -> list[Resolved]:
        return [Resolved(0, None, (positions,))]

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        return view_pb2.View(dataset=self.dataset.id)
