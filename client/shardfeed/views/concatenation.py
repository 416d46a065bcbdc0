"""Views end to end."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.v1 import view_pb2
from shardfeed.views.base import Resolved, View, fingerprint_of
from shardfeed.views.mixing import shared_fields


class Concat(View):
    """The first member's samples, then the second's, and so on. It is shuffled and split as one dataset is."""

    def __init__(self, members: Sequence[View]) -> None:
        if not members or any(view.has_proportions for view in members):
            raise ValueError("concat needs one or more views, none of them a mix; concat the sources, then mix")
        super().__init__(sum(map(len, members)), members)
        self.members = list(members)
        self._starts = np.cumsum([0, *map(len, members)])
        self._first_branches = list(itertools.accumulate((len(view.branches) for view in members), initial=0))
        self.fingerprint = fingerprint_of("concat", *(view.fingerprint for view in members))
        self.fields = shared_fields(members, "concat")
        self.branches = tuple(branch for view in members for branch in view.branches)
        apart = len({branch.datasets[0].id for branch in self.branches}) == len(self.branches)
        self.distinct = apart and all(view.distinct for view in members)

    def resolve(self, positions: Ints) -> list[Resolved]:
        resolved, owners = [], self._starts.searchsorted(positions, "right") - 1
        for member in np.flatnonzero(np.bincount(owners)).tolist():
            rows = np.flatnonzero(owners == member)
            for found in self.members[member].resolve(positions[rows] - self._starts[member]):
                own = rows if found.rows is None else rows[found.rows]
                branch = self._first_branches[member] + found.branch
                resolved.append(Resolved(branch, None if len(own) == len(positions) else own, found.ids))
        return resolved or self.members[0].resolve(positions)

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        return view_pb2.View(concat=view_pb2.View.Concat(members=[view.to_proto(arrays) for view in self.members]))


def concatenate(views: Sequence[View]) -> View:
    """The views end to end. Concatenations of concatenations fold into one, so that a loop of them does not nest."""
    members = [each for view in views for each in (view.members if isinstance(view, Concat) else [view])]
    members = [view for view in members if len(view)] or members[:1]
    return members[0] if len(members) == 1 else Concat(members)
