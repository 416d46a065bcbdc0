"""Views side by side, joined by sample key."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.v1 import dataset_pb2, view_pb2
from shardfeed.views.base import Branch, Resolved, View, fingerprint_of, renamed_field
from shardfeed.views.subsets import select

# Letters come first, so that the "5" of "scale_0.5" is no extension.
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,4}$")
_FILE_AND_RECORD = re.compile(r"^.*:(?=\d+$)")

# What of a key must agree, strictest first. A looser reading counts only if it still tells all samples apart.
_READINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda key: _EXTENSION.sub("", key),
    lambda key: _FILE_AND_RECORD.sub(":", key),
)


class Zip(View):
    """Position p has the fields of each member's position p."""

    def __init__(self, members: Mapping[str, View]) -> None:
        _check(members)
        first = next(iter(members.values()))
        if any(len(view) != len(first) for view in members.values()):
            raise ValueError(f"zip needs equal lengths, got {_lengths(members)}")
        super().__init__(len(first), list(members.values()))
        self._members = dict(members)
        self.fingerprint = fingerprint_of("zip", *(part for n, v in members.items() for part in (n, v.fingerprint)))
        self.distinct = first.distinct
        self.fields = {}
        datasets: list[dataset_pb2.Dataset] = []
        origins: dict[str, tuple[int, str]] = {}
        for member, view in members.items():
            (branch,) = view.branches
            for old, new in _field_names(member, list(view.fields)).items():
                if new in origins:
                    raise ValueError(f"zip would have two fields named {new!r}; give {member!r} another name")
                self.fields[new] = renamed_field(view.fields[old], new)
                index, stored = branch.fields[old]
                origins[new] = (len(datasets) + index, stored)
            datasets += branch.datasets
        self.branches = (Branch(tuple(datasets), origins),)

    def resolve(self, positions: Ints) -> list[Resolved]:
        found = [view.resolve(positions)[0] for view in self._members.values()]
        return [Resolved(0, None, tuple(ids for member in found for ids in member.ids))]

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        members = [view_pb2.View.Zip.Member(name=n, view=view.to_proto(arrays)) for n, view in self._members.items()]
        return view_pb2.View(zip=view_pb2.View.Zip(members=members))


def join(members: Mapping[str, View], keys: Callable[[View], list[str]]) -> Zip:
    """The zip of `members` in the first one's order. ValueError unless their keys pair one to one."""
    _check(members)
    (lead, first), *others = members.items()
    wanted, aligned = keys(first), {lead: first}
    for name, view in others:
        found = keys(view)
        positions = _pair(wanted, found)
        if positions is None:
            reason = _mismatch({lead: wanted, name: found})
            raise ValueError(f"cannot zip {_lengths({lead: first, name: view})}: {reason}")
        aligned[name] = view if np.array_equal(positions, np.arange(len(view))) else select(view, positions)
    return Zip(aligned)


def _check(members: Mapping[str, View]) -> None:
    if len(members) < 2 or not all(members):
        raise ValueError(f"zip needs two or more named views, as in zip(lr=a, hr=b); got {list(members)}")
    for name, view in members.items():
        if view.mixed:
            kind = "mix" if view.has_proportions else "concat"
            raise ValueError(f"{name!r} is a {kind}, which cannot be zipped; zip its sources, then {kind} the zips")


def _field_names(member: str, fields: list[str]) -> dict[str, str]:
    """The member's one field, a label aside, takes its name. Any other gets it as a prefix."""
    main = [name for name in fields if name != "label"] or fields
    return {name: member if [name] == main else f"{member}_{name}" for name in fields}


def _pair(wanted: list[str], found: list[str]) -> Ints | None:
    """Where each wanted key is among those found."""
    if wanted == found:
        return np.arange(len(found))
    for reading in _READINGS if len(wanted) == len(found) else ():
        places = {reading(key): place for place, key in enumerate(found)}
        positions = np.fromiter((places.pop(reading(key), -1) for key in wanted), np.int64, len(wanted))
        if positions.min() >= 0:
            return positions
    return None


def _mismatch(keys: Mapping[str, Sequence[str]]) -> str:
    """Explains by the reading that comes closest."""
    (one, ours), (other, theirs) = keys.items()
    reading = max(_READINGS, key=lambda read: len(set(map(read, ours)) & set(map(read, theirs))))
    for name, lacking in ((one, other), (other, one)):
        present = set(map(reading, keys[lacking]))
        if lone := [key for key in keys[name] if reading(key) not in present]:
            return f"{len(lone)} keys of {name} are not in {lacking}, such as {lone[:3]}; select the shared ones first"
    repeated, _ = (Counter(map(reading, ours)) | Counter(map(reading, theirs))).most_common(1)[0]
    return f"several samples have the key {repeated!r}, so it is unclear which belong together"


def _lengths(members: Mapping[str, View]) -> str:
    return " and ".join(f"{name} ({len(view)} samples)" for name, view in members.items())
