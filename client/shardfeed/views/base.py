"""What every view is: a length, a schema, an identity, and a map from positions to sample ids."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.v1 import dataset_pb2, view_pb2

# Protobuf parsers stop at 100 nested messages, and a level of views takes up to three.
MAX_DEPTH = 24

# (size, places, tag) -> the items at those places of an endless stream of passes over range(size).
# Different tags give independent streams.
type Shuffler = Callable[[int, Ints, str], Ints]


@dataclass(frozen=True)
class Branch:
    """Where the rows of one source of a view come from. Several datasets are a zip."""

    datasets: tuple[dataset_pb2.Dataset, ...]
    fields: dict[str, tuple[int, str]]
    """The view's name for a field -> (index in `datasets`, its name there). In a mix, other branches may lack it."""

    def stored(self, name: str) -> dataset_pb2.Field:
        """A field as its dataset has it."""
        number, own = self.fields[name]
        return next(field for field in self.datasets[number].fields if field.name == own)


@dataclass(frozen=True)
class Resolved:
    """Those of some positions that fall in one branch."""

    branch: int
    rows: Ints | None  # which of the asked positions, ascending; None for all
    ids: tuple[Ints, ...]  # for each dataset of the branch, one sample id a row


class View(ABC):
    """An immutable sequence of samples."""

    fingerprint: str
    """Follows content, never names or paths. Checkpoints carry it."""
    fields: dict[str, dataset_pb2.Field]
    branches: tuple[Branch, ...]
    """Several for a mix or a concatenation, where a row's branch number is its source."""
    distinct: bool
    """Known, by the way that it was made, to hold no sample twice."""

    def __init__(self, size: int, parents: Sequence[View] = ()) -> None:
        self._size = size
        # The key of the last split that led here. It never depends on content, so it survives growth.
        self.salt: int = max((parent.salt for parent in parents), default=0)
        self.has_proportions: bool = any(parent.has_proportions for parent in parents)
        """It is, or is made of, a mix of several sources."""
        self.depth: int = max((parent.depth + 1 for parent in parents), default=0)
        if self.depth > MAX_DEPTH:
            raise ValueError(
                f"views nest {self.depth} deep, and {MAX_DEPTH} is the limit; make this one in fewer steps"
            )

    def __len__(self) -> int:
        return self._size

    @property
    def mixed(self) -> bool:
        """Whether rows come from several sources."""
        return len(self.branches) > 1

    @property
    def datasets(self) -> dict[str, dataset_pb2.Dataset]:
        """Every dataset that it reads, by id."""
        return {dataset.id: dataset for branch in self.branches for dataset in branch.datasets}

    @abstractmethod
    def resolve(self, positions: Ints) -> list[Resolved]:
        """The sample ids at `positions`, which the caller has kept within 0..len-1, by ascending branch."""

    @abstractmethod
    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        """The wire form. The arrays that it refers to are put in `arrays`, under their SHA-256."""

    def draw(self, stream: Ints, shuffler: Shuffler) -> Ints:
        """The positions at these places of the view's endless stream."""
        return shuffler(len(self), stream, "")


def renamed_field(field: dataset_pb2.Field, name: str) -> dataset_pb2.Field:
    """A copy of a field, under another name."""
    copy = dataset_pb2.Field()
    copy.CopyFrom(field)
    copy.name = name
    return copy


def numbers_in(option: str, given: Any) -> list[Any]:
    """A user's list, array or tensor of numbers, as Python's own, which neither overflow nor gain digits."""
    if isinstance(given, Mapping | Set | str) or not isinstance(given, Iterable):
        raise ValueError(f"{option} must be a list of numbers, in order; got {given!r}")
    values = (np.asarray(value)[()] for value in given)
    return [
        float(str(value)) if isinstance(value, np.floating) else int(value) if isinstance(value, np.integer) else value
        for value in values
    ]


def fingerprint_of(*parts: str | int) -> str:
    """A view's identity. Checkpoints store it, so a change here needs a new version number."""
    return hashlib.sha256(json.dumps(["view", 1, *parts]).encode()).hexdigest()[:32]
