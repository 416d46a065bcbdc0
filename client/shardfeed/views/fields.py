"""Views that have all of a parent's samples, with other fields."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

from shardfeed.arrays import Ints
from shardfeed.v1 import view_pb2
from shardfeed.views.base import Branch, Resolved, View, renamed_field
from shardfeed.views.concatenation import Concat
from shardfeed.views.mixing import Mix
from shardfeed.views.subsets import Subset


class Extended(Subset):
    """Position p has the parent's fields, and those of `added` at p, which replace any of the same name."""

    def __init__(self, parent: View, added: View) -> None:
        if len(added) != len(parent) or added.mixed:
            raise ValueError(f"added fields need one source of {len(parent)} samples, got {len(added)} samples")
        super().__init__(parent, len(parent), "extended", added.fingerprint)
        self._added = added
        self.fields = parent.fields | added.fields
        (extra,) = added.branches
        self.branches = tuple(
            Branch(
                it.datasets + extra.datasets,
                it.fields | {name: (len(it.datasets) + at, own) for name, (at, own) in extra.fields.items()},
            )
            for it in parent.branches
        )

    def in_parent(self, positions: Ints) -> Ints:
        return positions

    def resolve(self, positions: Ints) -> list[Resolved]:
        (extra,) = self._added.resolve(positions)
        return [
            Resolved(it.branch, it.rows, it.ids + tuple(ids if it.rows is None else ids[it.rows] for ids in extra.ids))
            for it in self.parent.resolve(positions)
        ]

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        parent, added = self.parent.to_proto(arrays), self._added.to_proto(arrays)
        return view_pb2.View(extended=view_pb2.View.Extended(parent=parent, added=added))


class Renamed(Subset):
    """`names` gives some fields' new names by their old ones."""

    def __init__(self, parent: View, names: Mapping[str, str]) -> None:
        _check_names(parent, names)
        self.names = dict(sorted(names.items()))
        super().__init__(parent, len(parent), "renamed", *(name for pair in self.names.items() for name in pair))
        self.fields = {names.get(old, old): renamed_field(it, names.get(old, old)) for old, it in parent.fields.items()}
        self.branches = tuple(
            Branch(it.datasets, {names.get(old, old): origin for old, origin in it.fields.items()})
            for it in parent.branches
        )

    def in_parent(self, positions: Ints) -> Ints:
        return positions

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        return view_pb2.View(renamed=view_pb2.View.Renamed(parent=self.parent.to_proto(arrays), names=self.names))


def rename(view: View, names: Mapping[str, str]) -> View:
    """The view with fields renamed. A mix stays a mix, of renamed sources."""
    _check_names(view, names)

    def one(source: View) -> View:
        own = {old: new for old, new in names.items() if old != new and old in _all_fields(source)}
        return Renamed(source, own) if own else source

    return for_each_source(view, one, names)


def for_each_source(view: View, change: Callable[[View], View], names: Mapping[str, str] | None = None) -> View:
    """A mix or concatenation of the changed members, or else the changed view. `names` are the renamed fields."""
    if not isinstance(view, Mix | Concat):
        return change(view)
    members = [for_each_source(member, change, names) for member in view.members]
    if isinstance(view, Concat):
        return Concat(members)
    if (tokens := view.tokens) and names:
        tokens = dataclasses.replace(tokens, field=names.get(tokens.field, tokens.field))
    return Mix(members, view.counts, tokens)


def _all_fields(view: View) -> list[str]:
    """Also those that only some sources have."""
    return list(dict.fromkeys(name for branch in view.branches for name in branch.fields))


def _check_names(view: View, names: Mapping[str, str]) -> None:
    known = _all_fields(view)
    for old, new in names.items():
        if old not in known:
            raise ValueError(f'there is no field {old!r} to rename; the fields are {known}. Write rename(old="new")')
        if not isinstance(new, str) or not new:
            raise ValueError(f"the new name of {old!r} is {new!r}; expected some text")
    for branch in view.branches:
        after = [names.get(name, name) for name in branch.fields]
        if twice := [name for name in after if after.count(name) > 1]:
            raise ValueError(f"rename would give two fields the name {twice[0]!r}; rename the other one too")
